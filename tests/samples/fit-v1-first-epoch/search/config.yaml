# To repeat this run: nas search --config config.yaml --out NEW_FOLDER
version: 1
data: pictures
device: cpu
trials: 2
time: 12.0
batch_size: 8
proxy_steps: 10
finalists: 1
finalist_seeds: 1
finalist_steps: 10
seed: 0
sampler: guided
w: -0.07
v: -0.05
resolution: 16x16
fit: crop
proxy_resolution: 16
balanced: false
flip: true
early_stopping: true
precision: fp32
space:
  version: 2
  name: little
  resolution: 16
  stem:
    channels: 8
    stride: 2
    kind: conv
  stages:
  - block: [fused_mbconv, mbconv]
    kernel: [3]
    expansion: [1, 4]
    stride: [2]
    channels: [32]
    layers: [1]
    se: [null]
    activation: [null]
  - block: [fused_mbconv, mbconv]
    kernel: [3]
    expansion: [1, 4]
    stride: [2]
    channels: [16]
    layers: [1, 2]
    se: [null]
    activation: [null]
  head: 16
  baseline:
  - block: fused_mbconv
    kernel: 3
    expansion: 1
    stride: 2
    channels: 32
    layers: 1
    se: null
    activation: null
  - block: mbconv
    kernel: 3
    expansion: 4
    stride: 2
    channels: 16
    layers: 2
    se: null
    activation: null
