# Every key, with the value that it has unless a recipe or --set says otherwise.
# `auto` follows the data and the run's length; `network` is the architecture's own strength. See docs/training.md.
version: 1
epochs: auto
min_steps: 0
max_seconds: null
batch_size: auto
accumulate: 1

optimizer: auto
learning_rate: auto
linear_scaling: true
relative_rates: false
frozen_stride: 0
momentum: 0.9
weight_decay: 0.05
no_bias_decay: true
warmup_epochs: auto
schedule: cosine
zero_gamma: true
mixed_precision: true
label_smoothing: 0.1
ema: 0
precise_bn: false
temperature: 2
feature_matching: 10
cache_teacher: false
balanced: auto

fit: auto
flip: auto
plain_epochs: 10
shift: auto
min_area: auto
jitter: 0
cutout: 0
randaugment: auto
mixup: auto
cutmix: 0
dropout: auto
stochastic_depth: auto

resizing: auto
adaptive: true
stages: 4
resize_every: 8
start_size: auto
end_size: auto
