"""After any history, a backfill yields a fresh build's files, and "ready" never precedes that."""

import shutil

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from taxi_assets.core.columns import STAGES
from taxi_assets.pipeline.publish import remove_partition
from taxi_assets.store.root import Root
from taxi_assets_tests.integration.pipeline.helpers import build_partition, compute_fresh_digests
from taxi_assets_tests.support import roots, synthetic

SETTING_VALUES = {
    "val_days": [1, 5, 20],
    "test_days": [2, 7],
    "train_months": [1, 2, "all"],
    "label": ["pickup_count", "next_hour_pickup_count"],
    "horizon_hours": [1, 30, 168],
    "features": ["base", "extended"],
}
MONTHS = st.sampled_from(synthetic.MONTHS)
MONTH_ORDERS = st.permutations(synthetic.MONTHS)
INDICES = st.integers(0, 1 << 20)  # reduced modulo the length of the sequence


class RootStateMachine(RuleBasedStateMachine):
    """Single builds, as from the UI, leave other months stale. Only a backfill repairs them."""

    def __init__(self, source, directory):
        super().__init__()
        self.directory = directory
        self.source = shutil.copytree(source, directory / "source")
        self.root = roots.write_settings(directory / "root", source=self.source)
        self.repair_order = []

    @initialize(build_order=MONTH_ORDERS, repair_order=MONTH_ORDERS)
    def backfill_two_months(self, build_order, repair_order):
        for month in build_order[:2]:
            roots.run_backfill(self.root, month)
        self.repair_order = repair_order

    @rule(months=st.lists(MONTHS, min_size=1, max_size=4))
    def build_months(self, months):
        for month in months:
            build_partition(self.root, month)

    @rule(month=MONTHS, stages=st.permutations(STAGES))
    def force_three_stages(self, month, stages):
        build_partition(self.root, month, stages[:3], force=True)

    @rule(month=MONTHS)
    def backfill_month(self, month):
        roots.run_backfill(self.root, month)

    @rule(month=MONTHS, trips_per_hour=st.integers(50, 70))
    def replace_source_file(self, month, trips_per_hour):
        synthetic.write_month(self.source, month, synthetic.generate_trips(month, trips_per_hour))
        build_partition(self.root, month)

    @rule(month=MONTHS)
    def remove_month(self, month):
        remove_partition(Root(self.root), month)

    @rule(file_index=INDICES)
    def delete_file(self, file_index):
        if file := self.select_derived_file(file_index):
            file.unlink()

    @rule(file_index=INDICES, byte_index=INDICES)
    def corrupt_file(self, file_index, byte_index):
        if file := self.select_derived_file(file_index):
            content = bytearray(file.read_bytes())
            content[byte_index % len(content)] ^= 1
            file.write_bytes(content)

    @rule(setting=st.sampled_from([{k: v} for k, values in SETTING_VALUES.items() for v in values]))
    def change_setting(self, setting):
        roots.write_settings(self.root, **setting)

    @rule(zone_id=st.integers(1, synthetic.ZONE_COUNT))
    def remove_zone(self, zone_id):
        lines = (self.source / "taxi_zone_lookup.csv").read_text().splitlines()
        del lines[zone_id]
        (lookup := self.directory / f"zones_without_{zone_id}.csv").write_text("\n".join(lines))
        roots.write_settings(self.root, zones=lookup)

    def select_derived_file(self, index):
        paths = [path for path in roots.get_table_digests(self.root) if "raw" not in path]
        return self.root / paths[index % len(paths)] if paths else None

    def teardown(self):
        """Assert the invariant. It repairs the root, so it cannot run between the steps."""
        states, digests = roots.get_states(self.root), roots.get_table_digests(self.root)
        months = [month for month in states if f"raw_trips/{month}.parquet" in digests]
        for month in sorted(months, key=self.repair_order.index):
            roots.run_backfill(self.root, month)
        expected = compute_fresh_digests(self.root, self.directory / "fresh", months)
        assert roots.get_table_digests(self.root) == expected
        final_states = roots.get_states(self.root)
        assert [final_states[month] for month in months] == ["ready"] * len(months)

        # A month that was ready, as were all earlier months, already had the expected files.
        for month, state in states.items():
            if state != "ready":
                break
            paths = [path for path in {*digests, *expected} if path.split("/")[1].startswith(month)]
            assert [digests.get(path) for path in paths] == [expected.get(path) for path in paths]


def test_any_history_converges_to_fresh_build(source, tmp_path_factory):
    run_state_machine_as_test(
        lambda: RootStateMachine(source, tmp_path_factory.mktemp("history")),
        settings=settings(
            max_examples=15,
            stateful_step_count=13,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],  # shrinking would rebuild hundreds of roots
            suppress_health_check=[HealthCheck.too_slow],
        ),
    )
