# The counterfactual constraint and the learned ranker. Trials that agree on the ranker share the base model.
default_for: recommender
control:
  constraint.name: none
halving:
  first_epoch: 3
  within: [constraint.start]
keys:
  constraint.name: [discrete, continuous]
  constraint.start: [base, scratch]
  constraint.weight: {low: 0.15, high: 2.5, log: true}
  constraint.epsilon: [0.0, 0.03, 0.1, 0.3]
  constraint.n: [1, 2]
  constraint.rule:
    choices: [replace_random, replace_earlier, replace_nearest, delete_one, keep_one]
    when: {constraint.name: discrete}
  constraint.edit_rate: {low: 0.05, high: 0.5, log: true, when: {constraint.name: discrete}}
  constraint.select: {choices: [false, true], when: {constraint.name: discrete}}
  constraint.top_k: {low: 20, high: 90, when: {constraint.name: discrete, constraint.select: true}}
  constraint.radius: {low: 0.5, high: 12.0, log: true, when: {constraint.name: continuous}}
  ranker.learning_rate: {choices: [0.003, 0.007, 0.015], when: {ranker.name: auto, ranker.signals: true}}
  ranker.weight_decay: {choices: [0.3, 2.0], when: {ranker.name: auto, ranker.signals: true}}
