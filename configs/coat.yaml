# Coat: trained on self-selected ratings, tested on ratings of randomly shown items.
task: recommender
data:
  dataset: coat
  split: random
  positive_from: 4
backbone:
  name: pooled
  dim: 16
constraint:
  name: discrete
