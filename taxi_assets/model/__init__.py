"""Read-only access to a root for training, evaluation and serving. Does not import Dagster."""
