# Inverse-propensity weighting, for a config with `loss.ips: true`.
halving:
  first_epoch: 6
keys:
  loss.propensity_power: {low: 0.1, high: 1.0, when: {data.propensity: null}}
  loss.propensity_floor: {low: 0.01, high: 0.5, log: true}
