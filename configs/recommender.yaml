# For your own interaction log: lccf train recommender data.path=LOG --out RUN
task: recommender
constraint:
  name: discrete
  radius: 5.0 # for constraint.name=continuous
