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
