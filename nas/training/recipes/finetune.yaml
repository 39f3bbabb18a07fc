# Transfer learning after EfficientNetV2's section 5.3: cosine decay, no weight decay, no resizing.
# AdamW and a few epochs replace its RMSProp and 10,000 steps. Its cutout is left out, since it slows so short a run.
version: 1
epochs: 5
min_steps: 300
optimizer: adamw
learning_rate: 0.012
relative_rates: true
weight_decay: 0
plain_epochs: 30
shift: 0.0625
precise_bn: true
mixup: 0
stochastic_depth: 0
resizing: fixed
