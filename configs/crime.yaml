# Communities and Crime: 1,994 rows, of which about 500 are for the test, as in Zhao, Ma and Ermon (2020).
task: forecaster
data:
  dataset: crime
  test_share: 0.25
  validation_share: 0.1
forecaster:
  dropout: 0.5
evaluation:
  groups: [racepctblack, medIncome]
train:
  checkpoint_epochs: 200
