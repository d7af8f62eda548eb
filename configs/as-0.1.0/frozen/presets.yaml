# The presets of 0.1.0. Never edit this file.
coat:
  task: recommender
  data.dataset: coat
  data.split: random
  data.positive_from: 4
  backbone.name: pooled
  backbone.dim: 16
  train.max_epochs: 100
  train.patience: 10
  constraint.name: discrete
  constraint.start: scratch
  constraint.select: false
  constraint.weight: 1.5
  constraint.radius: 5.0
crime:
  task: forecaster
  data.dataset: crime
  data.test_share: 0.25
  data.validation_share: 0.1
  forecaster.dropout: 0.5
  evaluation.groups: [racepctblack, medIncome]
  train.checkpoint_epochs: 200
forecaster:
  task: forecaster
  train.checkpoint_epochs: 50
ml-100k:
  task: recommender
  data.dataset: ml-100k
  data.split: leave_one_out
  backbone.dropout: 0.3
  train.weight_decay: 0.1
  constraint.name: discrete
  constraint.radius: 5.0
ml-100k-paper:
  task: recommender
  data.dataset: ml-100k
  data.split: leave_one_out
  data.positive_from: 4
  data.keep_first_likes: 5
  evaluation.candidates: sampled
  backbone.dropout: 0.3
  train.weight_decay: 0.1
  constraint.name: discrete
  constraint.radius: 5.0
recommender:
  task: recommender
  constraint.name: discrete
  constraint.radius: 5.0
