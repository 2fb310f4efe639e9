"""The resources through which downstream assets read a root. They import pandas on first use."""

import io
from typing import TYPE_CHECKING, Any

import dagster as dg

from taxi_assets.core.columns import RAW, SPLITS
from taxi_assets.core.splits import SPLIT_NAMES

if TYPE_CHECKING:
    import pandas as pd

    from taxi_assets.model.snapshot import Snapshot

IO_MANAGER_KEY, DATASET_KEY = "taxi_io_manager", "taxi_dataset"


class DatasetResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Provides a root's `Dataset`. Annotate the parameter with `dg.ResourceParam[Dataset]`."""

    root: str

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        from taxi_assets.model.dataset import Dataset

        return Dataset(self.root)


class TableIOManager(dg.ConfigurableIOManager):
    """Loads a root's tables as DataFrames, and raises `TaxiError` for a stale or damaged one.

    Several months are concatenated. `splits` loads as a dict of train, val and test, and several
    folds as a dict of those by month. An input that depends on all partitions receives every month
    in the root, or the latest fold.
    """

    root: str

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """Do nothing: the pipeline publishes its own files."""

    def load_input(self, context: dg.InputContext) -> Any:
        import pandas as pd

        from taxi_assets.model.snapshot import read_snapshot

        stage, months = context.asset_key.path[-1], context.asset_partition_keys
        is_every_month = not context.has_partition_key and (
            len(months) == context.asset_partitions_def.get_num_partitions()
        )

        def read_tables(snapshot: Snapshot) -> Any:
            if stage == SPLITS and (is_every_month or len(months) == 1):
                return _read_fold(snapshot, None if is_every_month else months[0])
            if stage == SPLITS:
                return {month: _read_fold(snapshot, month) for month in months}
            selected = (snapshot.build_state.months or months) if is_every_month else months
            return pd.concat([_read_table(snapshot, stage, m) for m in selected], ignore_index=True)

        return read_snapshot(self.root, read_tables)


def _read_fold(snapshot: Snapshot, month: str | None) -> dict[str, pd.DataFrame]:
    from taxi_assets.model.fold import Fold

    fold = Fold(snapshot, month)
    return {split: fold.read_table([split]).to_pandas() for split in SPLIT_NAMES}


def _read_table(snapshot: Snapshot, stage: str, month: str) -> pd.DataFrame:
    import pandas as pd

    from taxi_assets.model.trips import read_raw_trips

    if stage == RAW:
        return read_raw_trips(snapshot, month)
    table = snapshot.require_table(stage, month)
    content = snapshot.build_state.read_verified(table.path, table.files[table.path])
    return pd.read_parquet(io.BytesIO(content))
