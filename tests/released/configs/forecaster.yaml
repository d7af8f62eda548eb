task: forecaster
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
  test_path: null
  recommender: null
  target: y
  id: null
  user: null
  hidden: []
  ignore:
  - stars
  categorical: []
  target_kind: auto
  validation_share: 0.15
  test_share: 0.2
  fill_missing: false
train:
  max_epochs: 3
  batch_size: 64
  learning_rate: 0.01
  weight_decay: 0.0
  patience: 10
  checkpoint_epochs: 50
  checkpoint_seconds: 600.0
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
forecaster:
  name: dial
  alpha: 0.1
  a: null
  worst_group: null
  recalibration: none
  group: null
  width: 8
  depth: 2
  dropout: 0.1
evaluation:
  groups: []
  epsilon: 0.1
  confidence: 0.95
