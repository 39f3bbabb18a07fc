# Tan and Le, "EfficientNetV2", section 5.1 and Table 6. Values that only their code gives are marked.
version: 1
epochs: 350
batch_size: 64
accumulate: 64          # 4096 pictures an update
optimizer: rmsprop
learning_rate: 0.016    # 0.256 at that size
weight_decay: 0.00001
warmup_epochs: 5        # code
schedule: staircase
zero_gamma: false
label_smoothing: 0.1    # code
ema: 0.9999
min_area: 0.05          # code
randaugment: network
mixup: network
dropout: network
stochastic_depth: 0.2
resizing: progressive
start_size: paper
end_size: paper
