# The job that wrote model/, in version 2 of the checkpoint format, under
#   trainer launch --conf job.yaml --pservers 2 --trainers 2
# Its defaults were decided from the rows, which are generated. Step 5 lies inside the second epoch.
# scores.txt is what `trainer predict` gave for eval.csv, and test/exports/v2 has its exports.
# Every release must open these files: never write them again. A new format gets a new folder.
name: stored
data:
  train: train.csv
  eval: eval.csv
  dense: [price, age]
  sparse: [user]
  fields:
    tags: {split: "|", valued: true}
model:
  task: regression
  dim: 3
  hidden: [4]
train:
  epochs: 2
  virtual_workers: 3
checkpoint:
  dir: model
  every: 5
