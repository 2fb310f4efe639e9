"""`build_definitions` as a Dagster component."""

import dagster as dg

from taxi_assets.defs.graph import build_definitions
from taxi_assets.pipeline.backfill import MAX_BATCH_MONTHS
from taxi_assets.store.settings import resolve_location


class TaxiAssetsComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, schedule, sensors and resources of one taxi-assets root.

    The attributes are the arguments of `build_definitions`. A relative `root` is resolved against
    the project's root directory.
    """

    root: str
    key_prefix: str | list[str] | None = None
    max_months_per_run: int = MAX_BATCH_MONTHS

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        location = resolve_location(self.root, context.project_root)
        return build_definitions(
            location, self.key_prefix, max_months_per_run=self.max_months_per_run
        )
