# The counterfactual constraint. No key here touches the base model, so it is trained once for all trials.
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
