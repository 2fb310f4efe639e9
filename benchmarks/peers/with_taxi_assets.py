"""The five taxi-assets stages with all checks and no Dagster, with the peers' command line."""

import sys
import time

from taxi_assets.tuning import tune_process

tune_process()  # as the command does

# The first two would otherwise be imported lazily, and the peers' imports are not timed.
import pandas  # noqa: E402, F401

import taxi_assets.pipeline.builder  # noqa: E402, F401
from taxi_assets.pipeline.backfill import Backfill  # noqa: E402
from taxi_assets.store.root import Root  # noqa: E402

source, location, *month_names = sys.argv[1:]
root = Root(location)
root.apply_overrides({"source": source})
root.save_settings()
started = time.perf_counter()
for result in Backfill(root, month_names).run():
    if result.failure:
        sys.exit(result.failure)
print(time.perf_counter() - started)
