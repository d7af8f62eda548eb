# For your own interaction log: lccf train recommender data.path=LOG --out RUN
task: recommender
constraint:
  name: auto
  edit_rate: 0.2
  radius: 5.0 # for constraint.name=continuous
