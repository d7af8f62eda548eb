# For a table of your own: lccf train forecaster data.path=FILE data.target=COLUMN --out RUN
task: forecaster
train:
  # A small table's epochs take milliseconds. A large one's are covered by train.checkpoint_seconds.
  checkpoint_epochs: 50
