version: 4
name: tensorflow
resolution: 24
stem: {channels: 8, stride: 2}
stages:
  - {channels: 16, stride: 2, layers: 1..2, block: mbconv, kernel: [3, 5], expansion: 4}
head: 32
padding: same
batch_norm_epsilon: 0.001
