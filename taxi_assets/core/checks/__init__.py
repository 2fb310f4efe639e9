"""Data checks: their specifications, data quality, drift and leakage."""
