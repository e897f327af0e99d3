# Retrieval: each row matches a query with the next movie.
# docs/internals/measurements.md describes the data.
data:
  train: data/movielens-next/train.parquet
  eval: data/movielens-next/eval.parquet
  fields:
    history: {space: movie}
model:
  type: two_tower
  query: [history]
  item: [movie]
train:
  epochs: 4
checkpoint:
  dir: out/two_tower
