"""Plans, builds, publishes and verifies partitions. No module here imports Dagster."""
