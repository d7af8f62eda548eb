task: recommender
seed: 0
data:
  path: recommender-data
  dataset: null
  separator: null
  encoding: null
  header: null
  skip_rows: null
  decimal: null
  sheet: null
  max_rejected_share: 0.05
  check_size: true
  user: null
  item: null
  rating: null
  time: null
  event: null
  propensity: null
  context: []
  positive_from: 4.0
  positive_events: null
  outcomes: null
  ignored_events: []
  anonymous_users: []
  check_times: true
  time_unit: null
  day_first: null
  time_format: null
  time_zone: UTC
  test_path: null
  split: null
  validation_share: 0.1
  test_share: 0.1
  keep_first_likes: 1
  baskets: true
  min_user_events: 1
  min_item_events: 1
  check_ids: true
  item_features: simulated/items.parquet
  user_features: simulated/users.parquet
  user_groups: simulated/users.parquet
  truth_path: null
train:
  max_epochs: 2
  batch_size: null
  learning_rate: 0.005
  weight_decay: 0.1
  patience: 5
  checkpoint_epochs: 1
  checkpoint_seconds: 600.0
  extra_stage: false
  catch_up_epochs: 2
  sparse_items: true
  shard_items: null
  compile: false
  warm_start: null
scaling:
  workers: 1
  use_gpu: false
  engine: auto
  address: null
  threads: null
  placement: pack
  max_failures: 2
  wait_minutes: 20.0
  worker_nodes: null
  data_nodes: null
  data_resources: null
  data_tasks: null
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
  searcher: null
  scheduler: null
backbone:
  name: hybrid
  dim: 4
  max_history: 8
  dropout: 0.4
  layers: 1
  heads: 2
  fields:
  - rating
  - gap
  - context
  options: {}
loss:
  name: auto
  negatives: 512
  ips: false
  propensity_power: 0.5
  propensity_floor: 0.01
  options: {}
constraint:
  name: discrete
  rule: replace_random
  weight: 0.5
  epsilon: 0.1
  n: 1
  gap: margin
  edit_rate: 0.2
  select: true
  top_k: 50
  radius: 5.0
  adaptive: false
  start: base
  options: {}
ranker:
  name: auto
  signals: true
  ease_items: 3000
evaluation:
  candidates: auto
  k:
  - 1
  - 5
  - 10
  goal: null
  exclude_seen: null
  sample_users: 20000
  max_users: null
  do_alpha: 1.0
  do_n: 4
  do_rule: null
  probe_users: 1000
  check_served: true
  name_users: false
compare:
  seeds: 3
  trials: 6
  arms:
  - base
  - longer
  - ips
  - doubly_robust
  - augmentation
  - dropout
  - discrete
  - continuous
version: 3
