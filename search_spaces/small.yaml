# For pictures of 64 to 160 px.
name: small
resolution: 160
stem: {channels: 16, stride: 2}
defaults:
  block: [mbconv, fused_mbconv]
  kernel: [3, 5]
  expansion: [1, 4, 6]
stages:
  - {channels: 16, stride: 1, layers: 0..2, expansion: 1}
  - {channels: [24, 32], stride: 2, layers: 1..2}
  - {channels: [32, 48], stride: 2, layers: 1..3}
  - {channels: [64, 96], stride: 2, layers: 1..4}
  - {channels: 96, stride: 1, layers: 0..3}
head: 256
baseline:
  - {block: fused_mbconv, kernel: 3, layers: 1}
  - {block: fused_mbconv, kernel: 3, expansion: 4, layers: 1, channels: 32}
  - {block: fused_mbconv, kernel: 3, expansion: 4, layers: 2, channels: 48}
  - {block: mbconv, kernel: 3, expansion: 4, layers: 2, channels: 96}
  - {block: mbconv, kernel: 3, expansion: 6, layers: 1}
