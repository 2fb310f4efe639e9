"""The commands, with their output, exit codes and Dagster records."""

import json
import shutil

import dagster as dg
import pandas as pd
import pyarrow.parquet as pq
import pytest

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.core.columns import STAGES
from taxi_assets_tests.support import roots, synthetic
from taxi_assets_tests.support.roots import run_cli


def read_check_results(root, job):
    """Return whether each check passed in the runs of `job`, by month."""
    results = {}
    with dg.DagsterInstance.from_config(str(root / ".dagster")) as instance:
        for run in instance.get_runs(dg.RunsFilter(job_name=job))[::-1]:
            for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION):
                result = entry.dagster_event.event_specific_data
                results.setdefault(result.partition, {})[result.check_name] = result.passed
    return results


def test_demo_is_labeled_realistic_and_separate_from_real_months(tmp_path, source):
    assert "synthetic" in run_cli("demo", cwd=tmp_path).stdout
    demo = tmp_path / "data/demo"
    rows = json.loads(run_cli("status", "--json", "--root", demo).stdout)
    assert [(r["state"], r["synthetic"], r["warnings"]) for r in rows] == [("ready", True, [])] * 3
    unused_reasons = {reason for row in rows for reason, n in row["dropped"].items() if not n}
    assert unused_reasons <= {"duplicate_row"}  # the generator makes every other defect
    table = pd.read_parquet(demo / "features")
    by_hour, by_day, by_zone = (
        table.groupby(key)["pickup_count"].mean()
        for key in ("hour_of_day", "day_of_week", "pickup_location_id")
    )
    assert by_hour[18] > 4 * by_hour[4]
    assert by_day[3] > 1.15 * by_day[0]
    assert by_zone.min() == 0 < 20 < by_zone.max()

    assert (
        "never share"
        in run_cli("backfill", "2024-01", "--source", source, "--root", demo, code=1).stdout
    )
    assert "another --root" in run_cli("backfill", "2024-04", "--root", demo, code=1).stdout
    real = roots.write_settings(tmp_path / "real", source=demo / "synthetic_source")
    assert "is synthetic" in roots.try_backfill(real, "2024-01")[0].failure
    assert "never share" in run_cli("demo", "--root", real, code=1).stdout


def test_backfill_saves_options_and_records_each_month(tmp_path, source):
    output = run_cli("backfill", "2024-01", "2024-02", "--source", "source", cwd=tmp_path).stdout
    assert "2 built" in output
    assert len(output.splitlines()) == 3
    root = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert (
        "DEBUG"
        in run_cli("backfill", "2024-03", "--verbose", env={"TAXI_ASSETS_ROOT": str(root)}).stdout
    )

    months = synthetic.MONTHS[:3]
    assert read_check_results(root, "build_month") == dict.fromkeys(
        months, dict.fromkeys(CHECKS, True)
    )
    with dg.DagsterInstance.from_config(str(root / ".dagster")) as instance:
        assert not instance.telemetry_enabled
        for stage in STAGES:
            assert instance.get_materialized_partitions(dg.AssetKey(stage)) == set(months)
    assert not (tmp_path / "data").exists()

    shutil.rmtree(root / ".dagster")
    rows = json.loads(run_cli("status", "--json", "--root", root).stdout)
    assert [(row["month"], row["state"]) for row in rows] == [(month, "ready") for month in months]
    assert all(row["raw_rows"] == row["clean_rows"] + sum(row["dropped"].values()) for row in rows)


def test_backfill_reports_each_invalid_month_and_builds_the_rest(root, source):
    (source / "yellow_tripdata_2024-01.parquet").write_text("<html>Forbidden</html>")
    synthetic.write_month(
        source, "2024-02", synthetic.generate_trips("2024-02").drop(["PULocationID"])
    )
    (source / "yellow_tripdata_2024-03.parquet").unlink()
    lines = run_cli("backfill", "2024-01", "2024-04", "--root", root, code=1).stdout.splitlines()
    causes = ["is not a Parquet file", "lacks the column PULocationID", f"is not in {source}"]
    for month, line, cause in zip(synthetic.MONTHS, lines, causes, strict=False):
        assert f"yellow_tripdata_{month}.parquet" in line
        assert cause in line
        assert cause in roots.get_statuses(root)[month].cause
        assert read_check_results(root, "build_month")[month] == {"readable": False}
    assert lines[4].startswith("2024-04  warning: train lacks 2024-01 to 2024-03.")
    assert len(lines) == 6
    assert list(roots.get_states(root).values()) == ["failed", "failed", "failed", "ready"]
    assert all("2024-04" in path for path in roots.get_table_digests(root))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["2024-1"], "Expected YYYY-MM"),
        (["2024-13"], "is not a month"),
        (["2024-03", "2024-01"], "earlier month first"),
        (["2024-01", "2999-01"], "in the future"),
        (["2010-12"], "zone IDs from 2011-01"),
        (["2024-01", "--service", "fhv"], "no pickup zone"),
        (["2024-01", "--service", "blue"], "service must be"),
        (["2024-01", "--source", "nowhere"], "is not a directory"),
        (["2024-01", "--zones", "nothing.csv"], "nothing.csv is not in"),
    ],
)
def test_invalid_argument_prints_one_line_and_saves_nothing(tmp_path, source, arguments, message):
    [line] = run_cli(
        "backfill", "--source", source, *arguments, cwd=tmp_path, code=1
    ).stdout.splitlines()
    assert message in line
    assert not (tmp_path / "data").exists()


def test_service_of_root_with_data_cannot_change(root):
    roots.run_backfill(root, "2024-01")
    before = (root / "settings.toml").read_text()
    assert (
        "holds yellow"
        in run_cli("backfill", "2024-01", "--service", "green", "--root", root, code=1).stdout
    )
    assert (root / "settings.toml").read_text() == before
    assert (
        "holds yellow"
        in run_cli("status", "--root", roots.write_settings(root, service="green"), code=1).stdout
    )


def test_check_records_results_and_exits_1_on_shifted_lag(root):
    roots.run_backfill(root, "2024-01", "2024-02")
    file = root / "features/2024-02.parquet"
    table = pq.read_table(file)
    pq.write_table(
        table.set_column(table.schema.get_field_index("lag_1h"), "lag_1h", table[2]), file
    )
    assert "The stored lag_1h" in run_cli("check", "--root", root, code=1).stdout
    passing = dict.fromkeys(CHECKS, True)
    assert read_check_results(root, "check_month") == {
        "2024-01": passing,
        "2024-02": passing | {"no_leakage": False},
    }
    run_cli("check", "2024-01", "--root", root)


def test_remove_asks_for_confirmation_and_rebuilds_dependents(root, source, tmp_path):
    roots.run_backfill(root, "2024-01", "2024-03")
    run_cli("remove", "2024-01", "--root", root, input="n\n", code=1)
    assert len(roots.get_states(root)) == 3
    run_cli("remove", "2024-01", "--root", root, input="y\n")
    roots.run_backfill(
        fresh := roots.write_settings(tmp_path / "fresh", source=source), "2024-02", "2024-03"
    )
    assert roots.get_table_digests(root) == roots.get_table_digests(fresh)
    assert not (root / "splits/2024-01").exists()
    assert (
        "has no data for 2024-01"
        in run_cli("remove", "2024-01", "--yes", "--root", root, code=1).stdout
    )


def test_remove_refuses_month_that_has_only_users_files(root):
    (root / "features").mkdir()
    (file := root / "features/2024-01.parquet").write_text("a user's file")
    output = run_cli("remove", "2024-01", "--yes", "--root", root, code=1).stdout
    assert "did not write features/2024-01.parquet" in output
    assert file.exists()


def test_update_starts_with_latest_month_and_follows_source(root, source):
    run_cli("update", "--root", root)
    assert roots.get_states(root) == {"2024-04": "ready"}
    assert "Nothing new" in run_cli("update", "--root", root).stdout
    synthetic.write_source(source, ["2024-05", "2024-06"])
    run_cli("update", "--root", root)
    assert roots.get_states(root) == dict.fromkeys(["2024-04", "2024-05", "2024-06"], "ready")
    shutil.rmtree(source)
    assert "does not exist" in run_cli("update", "--root", root, code=1).stdout


def test_failed_month_is_recorded_in_dagster_home_and_alerts_despite_run_retries(
    root, source, tmp_path, webhook
):
    (home := tmp_path / "home").mkdir()
    config = "telemetry: {enabled: false}\nrun_retries: {enabled: true, max_retries: 3}\n"
    (home / "dagster.yaml").write_text(config)
    (source / "yellow_tripdata_2024-02.parquet").write_bytes(b"not Parquet")
    run_cli("backfill", "2024-01", "2024-02", "--root", root, env={"DAGSTER_HOME": home}, code=1)
    with dg.DagsterInstance.from_config(str(home)) as instance:
        [run] = instance.get_runs()
    assert (run.is_failure, run.tags["dagster/will_retry"]) == (True, "false")
    assert [text.split(":")[0] for text in webhook.texts] == ["taxi-assets, yellow 2024-02"]
    assert (home / "dagster.yaml").read_text() == config
    assert not (root / ".dagster").exists()


def test_status_and_idle_backfill_import_no_heavy_library(root):
    roots.run_backfill(root, "2024-01")
    for command in (["status"], ["backfill", "2024-01"]):
        lines = roots.run_cli_process(
            *command, "--root", root, env={"PYTHONPROFILEIMPORTTIME": "1"}
        ).stdout
        imported = {line.rpartition("|")[2].strip() for line in lines.splitlines()}
        assert "numpy" in imported
        assert not imported & {"dagster", "pandas", "pyarrow", "requests"}
