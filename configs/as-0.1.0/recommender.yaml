# What makes a recommender behave as in 0.1.0: one line, `dotted.key: value`, for every key that 0.1.0 lacked and for
# every key whose default has changed since, in its class or in a preset. tests/released/test_defaults.py checks
# that none is missing. Stored configs and runs of 0.1.0 take the newer keys from here.
task: recommender
scaling.wait_minutes: 20
scaling.worker_nodes: null
scaling.data_nodes: null
scaling.data_resources: null
scaling.data_tasks: null
backbone.fields: []
data.context: []
loss.options: {}
loss.in_batch_from: null
constraint.options: {}
backbone.revision: 1
evaluation.do_rule: null
evaluation.probe_users: 0
compare.arms: [base, longer, ips, discrete, continuous]
train.batch_size: 32
train.balance: events
train.shard_items: false
tune.searcher: null
tune.scheduler: null
data.user_features: null
data.baskets: false
data.item_codes: false
ranker.name: auto
ranker.signals: false
ranker.ease_items: 3000
train.catch_up_epochs: 0
evaluation.exclude_seen: true
backbone.name: gru4rec
backbone.dropout: 0.2
loss.negatives: 256
train.weight_decay: 0.0
constraint.name: discrete
constraint.edit_rate: 0.1
constraint.select: false
constraint.start: scratch
constraint.weight: 1.5
backbone.dim: 16
loss.name: auto
train.learning_rate: 0.005
train.patience: 10
train.compile: false
