version: 3
name: donor
resolution: 32
stem: {channels: 16, stride: 2, kind: conv, activation: hardswish}
stages:
- block: [fused_mbconv, mbconv]
  kernel: [3]
  expansion: [1]
  stride: [2]
  channels: [16]
  layers: [1]
  se: [0.0, 0.5]
  activation: [relu]
  gate: hardsigmoid
  ceilings:
  - {expansion: 1, kernel: 3, se: 0.5}
- block: [fused_mbconv, mbconv]
  kernel: [3]
  expansion: [2, 3, 4, 4.5]
  stride: [2]
  channels: [24]
  layers: [1, 2]
  se: [0.0]
  activation: [relu]
  gate: hardsigmoid
  ceilings:
  - {expansion: 4.5, kernel: 3, se: 0.0}
  - {expansion: 3.6667, kernel: 3, se: 0.0}
- block: [mbconv]
  kernel: [3, 5]
  expansion: [2, 3, 4, 6]
  stride: [2]
  channels: [32, 40]
  layers: [1, 2, 3]
  se: [0.0, 1.6]
  activation: [hardswish, relu]
  gate: hardsigmoid
  ceilings:
  - {expansion: 4, kernel: 5, se: 1.0}
  - {expansion: 6, kernel: 5, se: 1.6}
  - {expansion: 6, kernel: 5, se: 1.6}
- block: [mbconv]
  kernel: [3, 5]
  expansion: [2, 3]
  stride: [1]
  channels: [40, 48]
  layers: [1, 2]
  se: [0.0, 0.8334]
  activation: [hardswish, relu]
  gate: hardsigmoid
  ceilings:
  - {expansion: 3, kernel: 5, se: 0.8}
  - {expansion: 3, kernel: 5, se: 0.8334}
- block: [mbconv]
  kernel: [3, 5]
  expansion: [2, 3, 4, 6]
  stride: [2]
  channels: [72, 96]
  layers: [1, 2, 3]
  se: [0.0, 1.5]
  activation: [hardswish, relu]
  gate: hardsigmoid
  ceilings:
  - {expansion: 6, kernel: 5, se: 1.5}
  - {expansion: 6, kernel: 5, se: 1.5}
  - {expansion: 6, kernel: 5, se: 1.5}
head: 576
hidden: 1024
head_activation: hardswish
overall:
  head: [288]
  head_activation: [relu]
  hidden: [0]
  resolution: [16, 32]
  stem_activation: [relu]
baseline:
- {block: mbconv, kernel: 3, expansion: 1, stride: 2, channels: 16, layers: 1, se: 0.5,
  activation: relu}
- {block: mbconv, kernel: 3, expansion: 4.5, stride: 2, channels: 24, layers: 2, se: 0.0,
  activation: relu}
- {block: mbconv, kernel: 5, expansion: 6, stride: 2, channels: 40, layers: 3, se: 1.6,
  activation: hardswish}
- {block: mbconv, kernel: 5, expansion: 3, stride: 1, channels: 48, layers: 2, se: 0.8334,
  activation: hardswish}
- {block: mbconv, kernel: 5, expansion: 6, stride: 2, channels: 96, layers: 3, se: 1.5,
  activation: hardswish}
