import pandas as pd
import pytest

from taxi_assets_tests.support import reference, roots, synthetic

NEXT_HOUR_LABEL = "next_hour_pickup_count"


@pytest.mark.parametrize(
    ("label", "horizon", "lags", "week_mean", "holdout_days"),
    [
        ("pickup_count", 1, (1, 2, 24, 168), ("week_mean", 24), (5, 7)),
        ("pickup_count", 2, (2, 3, 24, 168), ("week_mean", 24), (1, 1)),
        ("pickup_count", 24, (24, 25, 26, 168), ("week_mean", 24), (5, 7)),
        ("pickup_count", 25, (25, 26, 27, 168), ("week_mean_from_48h", 48), (5, 7)),
        # The gap before val starts in February.
        ("pickup_count", 168, (168, 169, 170, 171), None, (20, 7)),
        (NEXT_HOUR_LABEL, 1, (0, 1, 2, 24, 168), ("week_mean", 24), (5, 7)),
        (NEXT_HOUR_LABEL, 2, (1, 2, 3, 24, 168), ("week_mean", 24), (5, 7)),
        (NEXT_HOUR_LABEL, 25, (24, 25, 26, 27, 168), ("week_mean", 24), (5, 7)),
        (NEXT_HOUR_LABEL, 168, (167, 168, 169, 170, 171), None, (20, 7)),
    ],
)
def test_features_and_splits_match_sql_reference(
    root, source, label, horizon, lags, week_mean, holdout_days
):
    roots.write_settings(
        root,
        label=label,
        horizon_hours=horizon,
        val_days=holdout_days[0],
        test_days=holdout_days[1],
    )
    roots.run_backfill(root, "2024-01", "2024-03")
    connection = reference.compute_grid(
        sorted(source.glob("*.parquet"))[:3], "tpep", synthetic.ZONE_COUNT
    )
    expected = reference.compute_features(connection, lags, label == NEXT_HOUR_LABEL, week_mean)
    reference.assert_frames_equal(pd.read_parquet(root / "features"), expected)

    usable_rows = expected.dropna()
    label_hour = usable_rows["pickup_hour"] + pd.Timedelta(hours=int(label == NEXT_HOUR_LABEL))
    test_start = pd.Timestamp("2024-04-01") - pd.Timedelta(days=holdout_days[1])
    val_start, gap = test_start - pd.Timedelta(days=holdout_days[0]), pd.Timedelta(hours=horizon)
    for split, mask in {
        "train": label_hour <= val_start - gap,
        "val": (label_hour >= val_start) & (label_hour <= test_start - gap),
        "test": label_hour >= test_start,
    }.items():
        reference.assert_frames_equal(
            pd.read_parquet(root / "splits/2024-03" / split), usable_rows[mask]
        )


def test_split_emptied_by_horizon_has_one_empty_file_and_warns(root):
    roots.run_backfill(roots.write_settings(root, horizon_hours=168), "2024-01")
    val_directory = root / "splits/2024-01/val"
    assert len(list(val_directory.iterdir())) == 1
    assert pd.read_parquet(val_directory).shape == (0, 18)
    assert "val has 0% of its rows" in " ".join(roots.get_statuses(root)["2024-01"].warnings)


def test_train_months_includes_fold_month(root):
    roots.run_backfill(roots.write_settings(root, train_months=2), "2024-01", "2024-04")
    hours = pd.read_parquet(root / "splits/2024-04/train")["pickup_hour"]
    assert (str(hours.min()), str(hours.max())) == ("2024-03-01 00:00:00", "2024-04-18 23:00:00")


def test_month_without_usable_rows_builds_empty_splits(root, source):
    trips = synthetic.generate_trips("2024-02")
    # Five days of trips and then an outage, so that no row has both a label and lag_168h.
    is_early = trips["tpep_pickup_datetime"].to_numpy() < pd.Timestamp("2024-02-06")
    synthetic.write_month(source, "2024-02", trips.filter(is_early))
    assert [result.failure for result in roots.try_backfill(root, "2024-02")] == [""]
    assert roots.get_statuses(root)["2024-02"].split_rows == {"train": 0, "val": 0, "test": 0}
