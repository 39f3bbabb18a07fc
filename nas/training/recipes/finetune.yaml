# Transfer learning after EfficientNetV2's section 5.3: cosine decay, cutout, no weight decay, no resizing.
# AdamW and a few epochs replace its RMSProp and 10,000 steps, which suit a TPU pod better than one device.
version: 1
epochs: 5
learning_rate: 0.012
weight_decay: 0
min_area: 0.5
cutout: 0.25
randaugment: 0
mixup: 0
dropout: 0
stochastic_depth: 0
resizing: fixed
