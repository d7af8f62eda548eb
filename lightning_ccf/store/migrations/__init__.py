"""The only code that knows an older release. Its files are migrated in memory, and never rewritten."""
