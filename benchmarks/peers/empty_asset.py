"""Record one asset that does nothing, in the Dagster instance at DAGSTER_HOME."""

import dagster as dg


@dg.asset
def empty() -> None:
    pass


with dg.DagsterInstance.get() as instance:
    dg.materialize([empty], instance=instance)
