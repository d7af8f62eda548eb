# Coat: trained on self-selected ratings, tested on ratings of randomly shown items.
task: recommender
data:
  dataset: coat
  split: random
  positive_from: 4
backbone:
  name: pooled
  dim: 16
  dropout: 0.2
train:
  weight_decay: 0.0
  max_epochs: 100
  patience: 10
constraint:
  name: discrete
  start: scratch
  select: false
  weight: 1.5
  radius: 5.0 # for constraint.name=continuous
