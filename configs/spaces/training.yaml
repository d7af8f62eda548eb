# A recommender's step size and regularisation: what the controls of `lccf compare` search.
halving:
  first_epoch: 6
keys:
  train.learning_rate: {low: 0.001, high: 0.03, log: true}
  train.weight_decay: [0.0, 0.01, 0.1, 0.5]
  backbone.dropout: {low: 0.0, high: 0.6}
