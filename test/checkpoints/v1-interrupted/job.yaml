# The job that wrote model/, in version 1 of the checkpoint format, when async was the default mode.
# Of its checkpoints only step 6 is kept, which lies in the second epoch. The rows are generated.
# Every release must open these files: never write them again.
name: stored
data:
  train: train.csv
  dense: [price, age]
  sparse: [user, tag]
model:
  type: fm
  dim: 2
train:
  threads: 1
  epochs: 3
  batch_size: 16
checkpoint:
  dir: model
  every: 6
