import warnings

import pandas as pd
import pyarrow as pa
import pytest

from taxi_assets import Dataset, TaxiError, backtest
from taxi_assets.model.warnings import collect_warnings
from taxi_assets_tests.integration.model.test_backtest import MeanEstimator, run_backtest_command
from taxi_assets_tests.support import roots, synthetic

OUTAGES = {"2024-01": ("2024-01-02", "2024-01-03"), "2024-02": ("2024-02-21", "2024-02-24")}


@pytest.fixture(scope="module")
def outage_root(tmp_path_factory):
    """A root with an outage in January and in February, and 60% more trips in March."""
    source = synthetic.write_source(tmp_path_factory.mktemp("source"), [])
    for month, (start, stop) in OUTAGES.items():
        trips = synthetic.generate_trips(month)
        times = trips["tpep_pickup_datetime"].to_pandas()
        is_kept = (times < pd.Timestamp(start)) | (times >= pd.Timestamp(stop))
        synthetic.write_month(source, month, trips.filter(pa.array(is_kept)))
    synthetic.write_month(source, "2024-03", synthetic.generate_trips("2024-03", 96))
    root = roots.write_settings(tmp_path_factory.mktemp("root"), source=source)
    roots.run_backfill(root, "2024-01", "2024-03")
    return root


@pytest.mark.parametrize(
    "call",
    [
        lambda data: data.xy("train"),
        lambda data: data.xy("all"),
        lambda data: data.split("val"),
        lambda data: data.to_long_format(),
        lambda data: backtest(data, MeanEstimator()),
    ],
)
def test_count_warnings_of_all_months_are_one_warning(outage_root, call):
    with pytest.warns(UserWarning) as caught:
        call(Dataset(outage_root))
    [warning] = caught
    assert warning.filename == __file__
    message = str(warning.message)
    assert message.count("no_outage warns in 2024-02 (and in 2024-01): ") == 1
    assert "2024-02-21 00:00 to 2024-02-23 23:00" in message
    assert "volume_steady warns in 2024-03" in message


def test_count_warnings_exclude_months_after_fold(outage_root):
    with pytest.warns(UserWarning, match="no_outage warns in 2024-01: ") as caught:
        Dataset(outage_root).xy("val", month="2024-01")
    assert "2024-02" not in str(caught[0].message)


def test_fold_without_findings_does_not_warn(shared_root):
    with warnings.catch_warnings(record=True, action="always") as caught:
        Dataset(shared_root).xy("train")
        backtest(shared_root)
    assert caught == []


def test_fold_of_other_release_warns(writable_root):
    for path in (writable_root / "records").iterdir():
        path.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("taxi_assets.store.state.BuildState.get_code_digest", lambda *_: "other")
        roots.run_backfill(writable_root, "2024-01", "2024-02")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("taxi_assets.store.state.get_release", lambda: "a later release")
        with pytest.warns(UserWarning, match=r"2024-02 \(and in 2024-01\): Another release"):
            Dataset(writable_root).xy("train")


def test_empty_split_error_names_outage_hours(outage_root):
    expected = "test of 2024-02 is empty after an outage.* 2024-02-21 00:00 to 2024-02-23 23:00\\."
    with pytest.raises(TaxiError, match=expected):
        Dataset(outage_root).xy("test", month="2024-02")
    with pytest.warns(UserWarning, match=f"Skipping a fold: {expected}"):
        assert "2024-02" not in set(backtest(outage_root, test=True)["month"])


def test_backtest_command_prints_each_line_of_warning(outage_root):
    lines = run_backtest_command("--plain", "--root", outage_root).stderr.splitlines()
    assert [line.split()[:2] for line in lines[:2]] == [
        ["warning:", "no_outage"],
        ["warning:", "volume_steady"],
    ]


def test_combined_warning_has_bounded_length():
    with pytest.warns(UserWarning) as caught, collect_warnings() as messages:
        messages += [f"message {index}" + " word" * 1000 for index in range(100)]
    lines = str(caught[0].message).splitlines()
    assert len(lines) == 13
    assert max(map(len, lines)) <= 600
    assert lines[-1].startswith("88 more")
