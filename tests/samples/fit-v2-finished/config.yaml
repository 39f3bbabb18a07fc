# To repeat this run: nas fit --config config.yaml --out NEW_FOLDER
version: 1
data: pictures
device: cpu
precision: fp32
trials: 2
time: 3600.0
donor: none
batch_size: 8
