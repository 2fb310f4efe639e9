import time

from taxi_assets.pipeline import health
from taxi_assets.store.root import Root
from taxi_assets.store.state import BuildState
from taxi_assets_tests.support import roots, synthetic


def get_report(root):
    return health.get_health_report(BuildState(Root(root)))


def get_level_and_problems(root):
    report = get_report(root)
    return report.level, [(problem.months, problem.state) for problem in report.problems]


def test_ready_root_passes_and_lists_months_with_warnings(root, source):
    synthetic.write_month(source, "2024-02", synthetic.generate_trips("2024-02", 120))
    roots.run_backfill(root, "2024-01", "2024-02")
    assert get_report(root)[:2] == (
        "pass",
        "Every month is ready: 2024-01 to 2024-02. See the warnings for 2024-02.",
    )


def test_failed_absent_and_stale_months_fail_with_fix_commands(root, source):
    (source / "yellow_tripdata_2024-01.parquet").write_bytes(b"not Parquet")
    roots.try_backfill(root, "2024-01")
    roots.run_backfill(root, "2024-04")
    roots.write_settings(root, val_days=3)
    assert get_level_and_problems(root) == (
        "fail",
        [("2024-01", "failed"), ("2024-02 to 2024-03", "absent"), ("2024-04", "stale")],
    )
    assert get_report(root).problems[1].fix == f"taxi-assets backfill 2024-02 2024-03 --root {root}"


def test_overdue_month_warns_only_while_schedule_runs(root, monkeypatch):
    roots.run_backfill(root, "2024-03")
    start_time = time.time()

    def poll_after(days, is_schedule_running=True):
        monkeypatch.setattr(time, "time", lambda: start_time + days * 86_400)
        health.poll_source(BuildState(Root(root)), is_schedule_running)
        return get_level_and_problems(root)

    assert poll_after(0) == poll_after(1.5) == ("pass", [])
    assert poll_after(2.5) == ("warn", [("2024-04", "overdue")])
    assert poll_after(3, is_schedule_running=False) == poll_after(4) == ("pass", [])


def test_fifteen_green_months_produce_one_warning(green_root):
    assert get_report(green_root).warnings == [
        ("2025-01", "columns_steady: the column cbd_congestion_fee was added.")
    ]


def test_april_2020_drift_warning_is_independent_of_build_order(real_data, tmp_path):
    roots.write_settings(tmp_path, service="green", source=real_data / "green")
    roots.run_backfill(tmp_path, "2020-04")
    roots.run_backfill(tmp_path, "2020-03")
    [(month, warning)] = get_report(tmp_path).warnings
    assert month == "2020-04"
    assert warning.startswith("volume_steady: 1,177 pickups a day")  # 35,320 clean trips in 30 days
