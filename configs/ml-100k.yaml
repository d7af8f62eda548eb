# MovieLens-100k: every rating is a target, each user's last is the test, the whole catalogue is ranked.
task: recommender
data:
  dataset: ml-100k
  split: leave_one_out
constraint:
  name: auto
  edit_rate: 0.2
  radius: 5.0 # for constraint.name=continuous
