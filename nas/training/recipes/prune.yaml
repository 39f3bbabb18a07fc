# Fine-tuning while channels are pruned. The rate stays high until the last cut, so that the network can recover.
# It is below that of `finetune`, which ended a point lower on 99 classes.
version: 1
epochs: 16
min_steps: 600
optimizer: adamw
learning_rate: 0.007
relative_rates: true
schedule: trapezoid
weight_decay: 0
plain_epochs: 30
shift: 0.0625
precise_bn: true
mixup: 0
stochastic_depth: 0
resizing: fixed
