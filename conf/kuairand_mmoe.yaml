# Will this user click this video, watch it for long, and like it? Each row is one impression of
# KuaiRand-Pure. Paths are relative to this file; `--set data.train=PATH` names others.
data:
  train: data/kuairand/train.parquet
  eval: data/kuairand/eval.parquet
  label: [is_click, long_view, is_like]
  exclude: [long_history]
model:
  type: mmoe
  tasks: {is_like: {weight: 4}} # Likes are rare, so their loss is small beside the others.
checkpoint:
  dir: out/kuairand_mmoe
