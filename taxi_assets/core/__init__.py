"""Pure transformations of arrays and tables, with no file access and no Dagster."""
