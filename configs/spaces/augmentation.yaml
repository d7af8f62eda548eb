# The discrete constraint's edits as more training data, for a config with `constraint.name: augmentation`.
halving:
  first_epoch: 3
keys:
  constraint.weight: {low: 0.15, high: 2.5, log: true}
  constraint.n: [1, 2]
  constraint.rule: [replace_random, replace_earlier, replace_nearest, delete_one]
  constraint.edit_rate: {low: 0.05, high: 0.5, log: true}
