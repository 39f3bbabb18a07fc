# To repeat this run: nas search --config config.yaml --out NEW_FOLDER
version: 1
data: pictures
device: cpu
latency_weight: 0.0
trials: 2
time: 1005.3875652408601
donor: L
w: -0.007000000000000001
v: -0.005000000000000001
batch_size: 8
balanced: false
seed: 0
sampler: guided
resolution: 16x16
fit: crop
proxy_steps: 0
proxy_resolution: 16
flip: true
early_stopping: true
finalists: 3
finalist_seeds: 0
finalist_steps: 62
precision: fp32
space:
  version: 3
  name: donor
  resolution: 16
  stem:
    channels: 16
    stride: 1
    kind: conv
  stages:
  - block: [basic]
    kernel: [3]
    expansion: [1]
    stride: [2]
    channels: [8]
    layers: [1]
    se: [0.0]
    activation: [relu, silu]
    ceilings:
    - expansion: 1
      kernel: 3
      se: 0.0
  - block: [basic]
    kernel: [3]
    expansion: [1]
    stride: [2]
    channels: [8, 16, 24, 32]
    layers: [1]
    se: [0.0]
    activation: [relu, silu]
    ceilings:
    - expansion: 1
      kernel: 3
      se: 0.0
  head: 0
  hidden: 0
  head_activation: silu
  overall:
    head: [0]
    head_activation: [silu]
    hidden: [0]
    resolution: [16]
    stem_activation: [relu]
  baseline:
  - block: basic
    kernel: 3
    expansion: 1
    stride: 2
    channels: 8
    layers: 1
    se: 0.0
    activation: silu
  - block: basic
    kernel: 3
    expansion: 1
    stride: 2
    channels: 32
    layers: 1
    se: 0.0
    activation: silu
