# What makes a forecaster behave as in 0.1.0: one line, `dotted.key: value`, for every key that 0.1.0 lacked and for
# every key whose default has changed since, in its class or in a preset. tests/released/test_defaults.py checks
# that none is missing. Stored configs and runs of 0.1.0 take the newer keys from here.
task: forecaster
scaling.wait_minutes: 20
scaling.worker_nodes: null
scaling.data_nodes: null
scaling.data_resources: null
scaling.data_tasks: null
tune.searcher: null
tune.scheduler: null
data.positive: null
data.time: null
data.split: auto
data.weight: null
data.bounds: none
data.dates: false
data.day_first: null
data.time_zone: null
data.legitimate: []
data.match_case: true
forecaster.repair: false
forecaster.repair_groups: []
forecaster.repair_depth: 4
forecaster.repair_rate: 0.15
forecaster.refit: true
forecaster.network: warped
forecaster.members: 4
forecaster.width: 128
forecaster.depth: 2
train.max_epochs: 200
evaluation.threshold: null
evaluation.tolerated_chance: 0.25
