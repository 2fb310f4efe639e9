"""The code location that `taxi-assets ui` and `dagster dev` load.

It serves the root in TAXI_ASSETS_ROOT, or else ./data.
"""

from taxi_assets.tuning import tune_process

tune_process()

from taxi_assets.defs.graph import build_standalone_definitions  # noqa: E402

defs = build_standalone_definitions()
