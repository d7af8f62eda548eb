# Coat: trained on self-selected ratings, tested on ratings of randomly shown items.
task: recommender
data:
  dataset: coat
  split: random
  positive_from: 4
backbone:
  name: mf
  dim: 32
  dropout: 0.1
  fields: [grade]
loss:
  name: graded
train:
  batch_size: 32
  learning_rate: 0.002
  weight_decay: 0.0
  max_epochs: 100
constraint:
  name: auto
  radius: 5.0 # for constraint.name=continuous
