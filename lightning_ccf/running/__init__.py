"""The steps that several verbs share: opening a config, guarding an output, and mending a run."""
