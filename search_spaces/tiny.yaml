# For pictures of 28 to 32 px.
name: tiny
resolution: 32
stem: {channels: 16, stride: 2}
defaults:
  block: [mbconv, fused_mbconv]
  kernel: [3, 5]
  expansion: [1, 4, 6]
stages:
  - {channels: 16, stride: 1, layers: 0..1, expansion: 1}
  - {channels: 24, stride: 2, layers: 1..2}
  - {channels: [32, 48], stride: 2, layers: 1..2}
  - {channels: 48, stride: 1, layers: 0..2}
head: 256
baseline:
  - {block: fused_mbconv, kernel: 3, layers: 1}
  - {block: fused_mbconv, kernel: 3, expansion: 4, layers: 1}
  - {block: mbconv, kernel: 3, expansion: 4, layers: 2, channels: 48}
  - {block: mbconv, kernel: 3, expansion: 4, layers: 1}
