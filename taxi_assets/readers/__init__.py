"""Readers for Parquet and CSV trip files and for the zone lookup."""
