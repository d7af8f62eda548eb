"""The one reader of users' files, for both tasks. `source.open_source` is the way in."""
