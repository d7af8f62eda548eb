# MovieLens-100k under the CCF paper's protocol: likes are ranked against 100 items the user never rated.
task: recommender
data:
  dataset: ml-100k
  split: leave_one_out
  positive_from: 4
  keep_first_likes: 5
evaluation:
  candidates: sampled
backbone:
  dropout: 0.3
train:
  catch_up_epochs: 0 # the paper trains on neither held-out like
ranker:
  name: network
constraint:
  name: discrete
  radius: 5.0 # for constraint.name=continuous
