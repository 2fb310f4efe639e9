"""The `backtest` and `feast` commands."""

import shlex
from datetime import timedelta
from pathlib import Path
from typing import Literal

import click
import msgspec
import pandas as pd

from taxi_assets.cli.terminal import ProgressBars, print_line, print_warnings
from taxi_assets.model import feast_export
from taxi_assets.model.backtest import backtest
from taxi_assets.model.evaluation.default_model import SampledEstimator, lightgbm_model
from taxi_assets.model.evaluation.groups import GROUP_COLUMNS
from taxi_assets.model.evaluation.metrics import OVERALL_MONTH
from taxi_assets.model.snapshot import read_snapshot
from taxi_assets.store.root import Root


def run_backtest(
    location: str | None,
    first: str | None,
    last: str | None,
    test: bool,
    by: Literal["zone", "hour"] | None,
    plain: bool,
    as_json: bool,
) -> None:
    root, progress = Root(location), ProgressBars()
    folds = root.parse_month_range(first, last) if first else None
    with print_warnings(), progress.show():
        models = {} if plain else _load_lightgbm()
        errors = backtest(
            root.location, models, test=test, by=by, folds=folds, progress=progress.update_months
        )
    if as_json:
        rows = errors.assign(synthetic=root.is_synthetic).to_dict("records")
        click.echo(msgspec.json.format(msgspec.json.encode(rows)))  # NaN becomes null
        return
    print_line(
        f"Errors in {root.feature_set.label.name} of {'synthetic ' if root.is_synthetic else ''}"
        f"{root.service.name} trips, {root.feature_set.horizon} h ahead"
    )
    print_line()
    _print_errors(errors[errors["month"] == OVERALL_MONTH] if by else errors)


def _load_lightgbm() -> dict[str, SampledEstimator]:
    try:
        return {"lightgbm": SampledEstimator(lightgbm_model())}
    except ImportError as error:
        print_line(f"Scoring only the baselines. {error}", "yellow", err=True)
        return {}


def _print_errors(errors: pd.DataFrame) -> None:
    if breakdown := [name for name in GROUP_COLUMNS.values() if name in errors]:
        errors = errors.sort_values(breakdown, kind="stable")
    table = errors.to_string(
        index=False, na_rep="-", float_format="{:.3f}".format, formatters={"rows": "{:,}".format}
    )
    for line in table.splitlines():
        print_line(line)


def export_feast(location: str | None, output_directory: Path) -> None:
    output_directory = output_directory.expanduser().resolve()
    with print_warnings():
        metadata = read_snapshot(
            Root(location).location,
            lambda snapshot: feast_export.export_repository(snapshot, output_directory),
        )
    start = metadata.latest_event_time
    print_line(
        f"Wrote a Feast repository to {output_directory}. With the `feast` extra installed, run:"
    )
    print_line()
    print_line(f"  cd {shlex.quote(str(output_directory))}")
    print_line("  feast apply")
    print_line(
        f"  feast materialize {start.isoformat()} {(start + timedelta(hours=1)).isoformat()}"
    )
