# Consistency between two dropout masks, for a config with `constraint.name: dropout`.
halving:
  first_epoch: 3
keys:
  constraint.weight: {low: 0.05, high: 2.5, log: true}
  constraint.epsilon: [0.0, 0.03, 0.1, 0.3]
  constraint.n: [1, 2]
