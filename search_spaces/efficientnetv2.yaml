# The paper's choices on a seven-stage backbone, with EfficientNetV2-S as the baseline.
# The paper gives no layer ranges, and B4's own widths cannot express S, so the first six widths are those of S.
name: efficientnetv2
resolution: 384
stem: {channels: 24, stride: 2}
defaults:
  block: [mbconv, fused_mbconv]
  kernel: [3, 5]
  expansion: [1, 4, 6]
stages:
  - {channels: 24, stride: 1, layers: 1..3}
  - {channels: 48, stride: 2, layers: 2..6}
  - {channels: 64, stride: 2, layers: 2..6}
  - {channels: 128, stride: 2, layers: 3..9}
  - {channels: 160, stride: 1, layers: 4..12}
  - {channels: 256, stride: 2, layers: 6..18}
  - {channels: 448, stride: 1, layers: 0..3}
head: 1280
baseline:
  - {block: fused_mbconv, kernel: 3, expansion: 1, layers: 2}
  - {block: fused_mbconv, kernel: 3, expansion: 4, layers: 4}
  - {block: fused_mbconv, kernel: 3, expansion: 4, layers: 4}
  - {block: mbconv, kernel: 3, expansion: 4, layers: 6}
  - {block: mbconv, kernel: 3, expansion: 6, layers: 9}
  - {block: mbconv, kernel: 3, expansion: 6, layers: 15}
  - {layers: 0}
