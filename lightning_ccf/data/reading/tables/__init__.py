"""Delta Lake and Iceberg tables, whose own libraries say which rows they hold."""
