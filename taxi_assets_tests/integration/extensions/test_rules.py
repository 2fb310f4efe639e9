import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets_tests.support import roots, synthetic

PICKUP, DROPOFF = "tpep_pickup_datetime", "tpep_dropoff_datetime"
PLUGIN = f'''
    LIMIT = 0

    @cleaning_rule(columns=["passenger_count"])
    def no_passengers(trips):
        """The trip has zero passengers."""
        return trips["passenger_count"] <= LIMIT

    @cleaning_rule(columns=["Store and fwd flag", "{PICKUP}"])
    def stored_at_night(trips):
        hours = trips["{PICKUP}"].astype("datetime64[h]").astype(int) % 24
        return (trips["Store and fwd flag"] == "Y") & (hours < 6)
'''
EXPECTED_REASONS = f"""
    SELECT source_row, CASE
        WHEN is_copy THEN 'duplicate_row'
        WHEN strftime({PICKUP}, '%Y-%m') <> '2024-01' THEN 'outside_month'
        WHEN PULocationID > 12 THEN 'unknown_zone'
        WHEN {DROPOFF} <= {PICKUP} AND VendorID NOT IN (6, 7) THEN 'bad_duration'
        WHEN trip_distance < 0 THEN 'negative_distance'
        WHEN fare_amount < 0 AND payment_type <> 0 THEN 'reversal'
        WHEN passenger_count = 0 THEN 'no_passengers'
        WHEN store_and_fwd_flag = 'Y' AND hour({PICKUP}) < 6 THEN 'stored_at_night'
    END AS drop_reason
    FROM numbered WHERE drop_reason IS NOT NULL ORDER BY source_row
"""


def generate_trips(month):
    """Return synthetic trips with the columns that the plugin reads, and five duplicate rows."""
    trips, rng = synthetic.generate_trips(month).to_pandas(), np.random.default_rng(0)
    trips["passenger_count"] = rng.choice([0, 1, np.nan], len(trips), p=[0.02, 0.9, 0.08])
    trips["store_and_fwd_flag"] = rng.choice(["Y", "N", None], len(trips), p=[0.05, 0.9, 0.05])
    return pd.concat([trips, trips[100:105]], ignore_index=True)


@pytest.fixture
def rule_root(root, source, write_plugin):
    write_plugin(PLUGIN)
    for month in synthetic.MONTHS[:3]:
        synthetic.write_month(source, month, pa.table(generate_trips(month)))
    return roots.write_settings(root, plugins=["my_features"])


@pytest.mark.parametrize("is_csv", [False, True])
def test_dropped_trips_and_counts_match_sql(rule_root, source, is_csv):
    trips = generate_trips("2024-01")
    if is_csv:
        (source / "yellow_tripdata_2024-01.parquet").unlink()
        trips.to_csv(source / "yellow_tripdata_2024-01.csv", index=False)
    roots.run_backfill(rule_root, "2024-01")
    numbered = trips.assign(source_row=trips.index, is_copy=trips.duplicated())
    expected = duckdb.from_df(numbered).query("numbered", EXPECTED_REASONS).df()
    assert expected["drop_reason"].nunique() == 8

    actual = Dataset(rule_root).get_dropped_trips("2024-01")
    expected = pd.concat(
        [trips.iloc[expected["source_row"]].reset_index(drop=True), expected], axis=1
    )
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
    status = roots.get_statuses(rule_root)["2024-01"]
    assert status.dropped == expected["drop_reason"].value_counts().to_dict()
    assert status.clean_rows == len(trips) - len(expected)


def test_edited_rule_rebuilds_from_clean_trips(rule_root, write_plugin):
    roots.run_backfill(rule_root, "2024-01")
    write_plugin(PLUGIN.replace("zero passengers", "no passenger"))
    assert roots.run_backfill(rule_root) == {}
    write_plugin(PLUGIN.replace("LIMIT = 0", "LIMIT = -1"))
    with pytest.raises(TaxiError, match="2024-01 is stale"):
        Dataset(rule_root).get_dropped_trips("2024-01")
    rebuilt = roots.run_backfill(rule_root)
    assert rebuilt == {"2024-01": ["clean_trips", "hourly_grid", "features", "splits"]}
    assert roots.get_statuses(rule_root)["2024-01"].dropped["no_passengers"] == 0


@pytest.mark.parametrize(
    ("columns", "definition", "message"),
    [
        ("'tip'", "f(t): pass", "The columns of f must be a list"),
        (["tip"], "f(t): pass", "The cleaning rule f reads the column tip, which these trips lack"),
        (["VendorID"], "reversal(t): pass", "The drop reason reversal is already in use"),
        (["VendorID"], "f(t): t['tip']", "f of the plugin my_features raised KeyError: 'tip'"),
        (["VendorID"], "f(t): return t['VendorID']", "must return a boolean array"),
        (["VendorID"], "f(t): return False", "must return a boolean array"),
        (
            [PICKUP],
            f"f(t): return t['{PICKUP}'] > np.sort(t['{PICKUP}'])[-50]",
            "Decide each trip from its own values",
        ),
    ],
)
def test_defective_rule_is_named_and_publishes_nothing(
    rule_root, write_plugin, columns, definition, message
):
    write_plugin(f"@cleaning_rule(columns={columns})\ndef {definition}")
    try:
        [failure] = [result.failure for result in roots.try_backfill(rule_root, "2024-01")]
    except TaxiError as error:
        failure = str(error)
    assert message in failure
    assert roots.get_table_digests(rule_root) == {}


def test_dropped_trips_require_raw_file(built_root):
    (built_root / "raw_trips/2024-02.parquet").unlink()
    with pytest.raises(TaxiError, match="backfill 2024-02 --force"):
        Dataset(built_root).get_dropped_trips("2024-02")
    roots.run_backfill(built_root, "2024-02", force=True)
    assert len(Dataset(built_root).get_dropped_trips("2024-02")) > 0


@pytest.mark.parametrize("time_format", ["naive", "aware", "text"])
def test_count_trips_equals_counts_stored_later(rule_root, time_format):
    roots.run_backfill(rule_root, "2024-02")
    trips = pd.concat({2: generate_trips("2024-02"), 3: generate_trips("2024-03")})
    is_own = trips[PICKUP].between("2024-02-28 12:45", "2024-03-08 14:20")
    is_own &= trips[PICKUP].dt.month == trips.index.get_level_values(0)
    stray = trips[:2].assign(**{PICKUP: pd.to_datetime(["2002-12-31", "2088-01-01"])})
    trips = pd.concat([trips[is_own], stray, trips[is_own][:50]])
    for name in (PICKUP, DROPOFF) if time_format != "naive" else ():
        instants = trips[name].dt.tz_localize("Etc/GMT+5").dt.tz_convert("UTC")
        trips[name] = instants if time_format == "aware" else instants.astype(str)
    actual = Dataset(rule_root).count_trips(trips)
    served = Dataset(rule_root).serving_rows(actual)

    roots.run_backfill(rule_root, "2024-03")
    expected = Dataset(rule_root).counts()["2024-02-28 12:00":"2024-03-08 13:00"].copy()
    expected.iloc[0] = np.nan  # the first hour is partial
    pd.testing.assert_frame_equal(actual, expected)
    stored = pd.read_parquet(rule_root / "features").set_index("pickup_hour")
    np.testing.assert_array_equal(served["week_mean"], stored.loc["2024-03-08 14:00", "week_mean"])


def test_count_trips_leaves_gap_and_skipped_hour_null(built_root):
    trips = synthetic.generate_trips("2024-03").to_pandas()
    days = trips[PICKUP].dt.strftime("%m-%d")
    counts = Dataset(built_root).count_trips(trips[days.isin(["03-08", "03-10"])])
    null_hours = [*pd.date_range("2024-03-08 23:00", "2024-03-09 23:00", freq="h")]
    assert list(counts.index[counts[1].isna()]) == [*null_hours, pd.Timestamp("2024-03-10 02:00")]


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda trips: trips.drop(columns="PULocationID"), "trips lacks the column PULocationID"),
        (lambda trips: trips[:0], "trips has no rows"),
        (lambda trips: trips[:1], "trips has no complete hour"),
        (lambda trips: trips.assign(**{PICKUP: "yesterday"}), "got 'yesterday'"),
        (lambda trips: trips.to_dict(), "must be a pandas DataFrame"),
    ],
)
def test_count_trips_rejects_invalid_trips(built_root, modify, message):
    with pytest.raises(TaxiError, match=message):
        Dataset(built_root).count_trips(
            modify(synthetic.generate_trips("2024-04")[:99].to_pandas())
        )


@pytest.mark.parametrize("month", ["2024-03", "2024-11"])
def test_real_month_is_counted_and_dropped_as_stored(green_root, real_data, month):
    data = Dataset(green_root)
    trips = pd.read_parquet(real_data / "green" / f"green_tripdata_{month}.parquet")
    expected = data.counts(month)[:-1]
    pd.testing.assert_frame_equal(data.count_trips(trips).loc[expected.index], expected)
    reasons = data.get_dropped_trips(month)["drop_reason"].value_counts().to_dict()
    dropped = roots.get_statuses(green_root)[month].dropped
    assert reasons == {reason: count for reason, count in dropped.items() if count}


def test_rule_that_uses_a_batch_statistic_is_refused(root, write_plugin):
    write_plugin("""
        @cleaning_rule(columns=["fare_amount"])
        def top_fare(trips):
            return trips["fare_amount"] > np.nanquantile(trips["fare_amount"], 0.999)
    """)
    [result] = roots.try_backfill(roots.write_settings(root, plugins=["my_features"]), "2024-01")
    assert "top_fare" in result.failure
    assert "smaller batch" in result.failure
