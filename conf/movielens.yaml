# Will this user like this movie? Each row is one MovieLens rating, under the header
#   liked,user,movie,title,genres,released,weekday,movie_age,hour
# Paths are relative to this file; `--set data.train=PATH` names others. Early stopping goes by a
# tenth of the training rows, so a test file stays unseen until `trainer eval --input FILE`.
data:
  train: data/movielens/train-*.csv.gz
  eval_fraction: 0.1
  label: liked
  dense: [movie_age, hour]
  sparse: [user, movie, released, weekday, hour]
  fields:
    genres: {split: "|", pooling: mean}
    visit: {cross: [user, weekday, hour]} # People rate many movies in one sitting.
model:
  type: deepfm
  dim: 32
  hidden: [64, 32]
  sparse_l2: 0.01
train:
  epochs: 12
  early_stopping: 1
  dense_optimizer: {type: adam, lr: 0.003}
checkpoint:
  dir: out/movielens
