# He et al., "Bag of Tricks for Image Classification", with every trick on. Add --teacher for distillation.
version: 1
epochs: 200
batch_size: 128
accumulate: 8           # 1024 pictures an update
optimizer: sgd
learning_rate: 0.1
weight_decay: 0.0001
warmup_epochs: 5
schedule: cosine
label_smoothing: 0.1
temperature: 20
feature_matching: 0
min_area: 0.08
jitter: 0.4
randaugment: 0
mixup: 0.2
dropout: 0
stochastic_depth: 0
resizing: fixed
