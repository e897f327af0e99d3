# Will this user click? Attention over the videos last shown, on KuaiRand-Pure as Parquet.
# Paths are relative to this file; `--set data.train=PATH` names others.
data:
  train: data/kuairand/train.parquet
  eval: data/kuairand/eval.parquet
  label: is_click
  exclude: [is_like, long_view, long_history]
  fields:
    history: {space: video_id, pooling: attention, query: video_id, max_length: 50}
model:
  type: dcn_v2
  dim: 16
