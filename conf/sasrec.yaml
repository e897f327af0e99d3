# Retrieval by self-attention over the last 50 movies.
# docs/internals/measurements.md describes the data.
data:
  train: data/movielens-next/train.parquet
  eval: data/movielens-next/eval.parquet
model:
  type: sasrec
  query: [history]
  item: [movie]
train:
  epochs: 4
checkpoint:
  dir: out/sasrec
