"""The data root: layout, settings, manifests, build state and status."""
