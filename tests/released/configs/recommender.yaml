task: recommender
seed: 0
data:
  path: null
  dataset: null
  separator: null
  encoding: null
  header: null
  skip_rows: null
  decimal: null
  sheet: null
  max_rejected_share: 0.05
  max_line_bytes: 1048576
  max_columns: 4096
  max_decompressed_bytes: 137438953472
  max_compression_ratio: 200.0
  user: null
  item: null
  rating: null
  time: null
  event: null
  propensity: null
  positive_from: 4.0
  positive_events: null
  ignored_events: []
  anonymous_users: []
  time_unit: null
  day_first: null
  time_format: null
  time_zone: UTC
  test_path: null
  split: null
  validation_share: 0.15
  test_share: 0.1
  keep_first_likes: 1
  min_user_events: 1
  min_item_events: 1
  item_features: null
  user_groups: null
  truth_path: null
train:
  max_epochs: 2
  batch_size: 32
  learning_rate: 0.02
  weight_decay: 0.1
  patience: 5
  checkpoint_epochs: 1
  checkpoint_seconds: 600.0
  extra_stage: false
  sparse_items: null
  warm_start: null
scaling:
  workers: 1
  use_gpu: false
  engine: local
  address: null
  threads: null
  placement: pack
  max_failures: 2
logging:
  tensorboard: false
  mlflow_uri: null
  mlflow_experiment: lightning_ccf
tune:
  trials: 12
  space: null
  fixed: []
  limit: null
  parallel: null
backbone:
  name: gru4rec
  dim: 8
  max_history: 8
  dropout: 0.2
  layers: 1
  heads: 2
  options: {}
loss:
  name: auto
  negatives: 256
  ips: false
  propensity_power: 0.5
  propensity_floor: 0.01
constraint:
  name: none
  rule: replace_random
  weight: 0.5
  epsilon: 0.1
  n: 1
  gap: margin
  edit_rate: 0.1
  select: true
  top_k: 50
  tries: 2
  radius: 5.0
  adaptive: false
  adaptive_rate: 0.01
  start: auto
evaluation:
  candidates: auto
  k:
  - 1
  - 5
  - 10
  goal: null
  exclude_seen: true
  sample_users: 20000
  max_users: null
  baselines: []
  do_alpha: 1.0
  do_n: 4
  simpson_min_feedback: 10
compare:
  seeds: 3
  trials: 6
  arms:
  - base
  - longer
  - ips
  - discrete
  - continuous
