"""The Dagster instance: its home directory, its runs, and in-process execution."""
