# Does this person earn over $50,000, and have they never married? The rows are UCI's Census-Income
# (KDD). Paths are relative to this file; `--set data.train=PATH` names others.
data:
  train: data/census/train.csv.gz
  eval: data/census/eval.csv.gz
  label: [income, never_married]
model:
  type: mmoe
train:
  epochs: 3
  sparse_optimizer: {lr: 0.1}
checkpoint:
  dir: out/census_mmoe
