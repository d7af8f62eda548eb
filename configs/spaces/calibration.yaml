# The sharpest forecaster whose worst 20% of the rows have a calibration error within `tune.limit`.
default_for: forecaster
objective: {metric: nll, mode: min}
limit: {metric: worst_group@0.2, at_most: 0.25}
control:
  forecaster.a: {value: 1.0, when: {forecaster.name: dial}}
  forecaster.alpha: {value: 1.0, when: {forecaster.name: paic}}
  forecaster.worst_group: null
halving:
  first_epoch: 10
  within: [forecaster.alpha]
keys:
  # It would set `a` too.
  forecaster.worst_group: [null]
  forecaster.a: {low: 0.2, high: 0.9, when: {forecaster.name: dial}}
  forecaster.alpha: {low: 0.03, high: 0.5, log: true, when: {forecaster.name: paic}}
  forecaster.repair_depth: {choices: [0, 2, 4, 6], when: {forecaster.name: dial}}
  forecaster.repair_rate: {low: 0.05, high: 0.4, log: true, when: {forecaster.name: dial}}
  forecaster.recalibration: [none, global]
  forecaster.width: [32, 64, 128]
  forecaster.depth: [2, 3]
  forecaster.dropout: [0.1, 0.3, 0.5]
