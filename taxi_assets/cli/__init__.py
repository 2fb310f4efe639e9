"""The `taxi-assets` command. Subcommands import their modules lazily, for a fast startup."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from taxi_assets.core.escaping import escape_control_characters
from taxi_assets.errors import TaxiError, format_error
from taxi_assets.tuning import tune_process

BUILD_COMMANDS = ("demo", "backfill", "update", "check", "remove", "reproduce")

root_option = click.option(
    "--root",
    "location",
    metavar="ROOT",
    help="A directory or s3://bucket/prefix.  [default: $TAXI_ASSETS_ROOT, else ./data]",
)
verbose_option = click.option(
    "--verbose", is_flag=True, help="Show each stage and Dagster's debug log."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_setting_options[F: Callable[..., Any]](command: F) -> F:
    for name, metavar, help_text in (
        ("--zones", "FILE", "A zone lookup that overrides the source's."),
        ("--source", "DIRECTORY|URL", "The location of the trip files.  [default: TLC's site]"),
        ("--service", "NAME", "yellow, green or fhvhv.  [default: yellow]"),
    ):
        command = click.option(name, metavar=metavar, help=f"{help_text} Saved in settings.toml.")(
            command
        )
    return command


class ErrorHandlingGroup(click.Group):
    """Reports user-facing errors and interrupts without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (TaxiError, OSError) as error:
            raise click.ClickException(escape_control_characters(format_error(error))) from None
        except KeyboardInterrupt:
            click.echo(
                "\nStopped. Finished months are kept. Run the command again to resume.", err=True
            )
            sys.stdout.flush()
            os._exit(130)  # without waiting for a download on another thread


@click.group(cls=ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="taxi-assets")
@click.pass_context
def main(context: click.Context) -> None:
    """Turn New York's monthly taxi trip files into checked training splits."""
    if context.invoked_subcommand in BUILD_COMMANDS:
        tune_process()


@main.command("demo")
@click.option("--root", "location", default="data/demo", metavar="ROOT", show_default=True)
@verbose_option
def run_demo(location: str, verbose: bool) -> None:
    """Build three synthetic months, offline."""
    from taxi_assets.cli import build

    build.run_demo(location, verbose)


@main.command("backfill")
@click.argument("first")
@click.argument("last", required=False)
@click.option("--force", is_flag=True, help="Fetch and rebuild current months too.")
@add_setting_options
@root_option
@verbose_option
def run_backfill(
    first: str,
    last: str | None,
    force: bool,
    location: str | None,
    verbose: bool,
    **overrides: str | None,
) -> None:
    """Build the months FIRST to LAST (as YYYY-MM), and rebuild stale dependents."""
    from taxi_assets.cli import build

    build.run_backfill(location, first, last, force, overrides, verbose)


@main.command("update")
@add_setting_options
@root_option
@verbose_option
def run_update(location: str | None, verbose: bool, **overrides: str | None) -> None:
    """Build newly published months, as one tick of the schedule does."""
    from taxi_assets.cli import build

    build.run_update(location, overrides, verbose)


@main.command("status")
@json_option
@root_option
def show_status(as_json: bool, location: str | None) -> None:
    """Show each month's state and warnings."""
    from taxi_assets.cli import status

    status.show_status(location, as_json)


@main.command("check")
@click.argument("first", required=False)
@click.argument("last", required=False)
@root_option
@verbose_option
def run_checks(first: str | None, last: str | None, location: str | None, verbose: bool) -> None:
    """Run every check again on the stored files."""
    from taxi_assets.cli import check

    check.run_checks(location, first, last, verbose)


@main.command("remove")
@click.argument("first")
@click.argument("last", required=False)
@click.option("--yes", is_flag=True, help="Skip the confirmation.")
@root_option
@verbose_option
def remove_months(
    first: str, last: str | None, yes: bool, location: str | None, verbose: bool
) -> None:
    """Delete months from the root, and rebuild their dependents."""
    from taxi_assets.cli import build

    build.remove_months(location, first, last, yes, verbose)


@main.command("reproduce")
@click.argument("manifest", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--output-root", required=True, metavar="NEW", help="An empty root to build in.")
@root_option
def run_reproduce(manifest: Path, output_root: str, location: str | None) -> None:
    """Rebuild the fold that MANIFEST describes, and verify its version."""
    from taxi_assets.cli import archive

    archive.run_reproduce(location, manifest, output_root)


@main.command("prune")
@click.option(
    "--keep",
    "manifests",
    multiple=True,
    metavar="MANIFEST",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the inputs of this fold. Can be repeated.",
)
@click.option("--yes", is_flag=True, help="Skip the confirmation.")
@root_option
def prune_archive(manifests: tuple[Path, ...], yes: bool, location: str | None) -> None:
    """Delete the replaced inputs in the root's archive."""
    from taxi_assets.cli import archive

    archive.prune_archive(location, manifests, yes)


@main.command("ui")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@add_setting_options
@root_option
@verbose_option
def start_ui(port: int, location: str | None, verbose: bool, **overrides: str | None) -> None:
    """Start the Dagster UI and its daemon on 127.0.0.1."""
    from taxi_assets.cli import ui

    ui.start_ui(location, port, overrides, verbose)


@main.command("backtest")
@click.argument("first", required=False)
@click.argument("last", required=False)
@click.option("--test", is_flag=True, help="Fit on train and val, and score on test.")
@click.option("--by", type=click.Choice(["zone", "hour"]), help="Group the errors by zone or hour.")
@click.option("--plain", is_flag=True, help="Score only the baselines.")
@json_option
@root_option
def run_backtest(
    first: str | None,
    last: str | None,
    test: bool,
    by: Literal["zone", "hour"] | None,
    plain: bool,
    as_json: bool,
    location: str | None,
) -> None:
    """Score the baselines and a LightGBM model on each fold's val split."""
    from taxi_assets.cli import model

    model.run_backtest(location, first, last, test, by, plain, as_json)


@main.command("forecast")
@click.option(
    "--hours", type=click.IntRange(1, 168), default=24, show_default=True, help="Hours to forecast."
)
@click.option("--level", default=80.0, help="The intervals' coverage, in percent.  [default: 80]")
@click.option("--origin", metavar="TIME", help="The first hour.  [default: the end of the counts]")
@click.option(
    "--recent-trips",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Parquet or CSV file of the trips since the last built month.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every row to a .parquet or .csv file.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the busiest zones in a .png, .svg or .pdf file.",
)
@root_option
def run_forecast(location: str | None, **options: Any) -> None:
    """Forecast each zone's pickups with intervals, and print the busiest zones."""
    from taxi_assets.cli import forecast

    forecast.run_forecast(location, **options)


@main.command("feast")
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@root_option
def export_feast(output_directory: Path, location: str | None) -> None:
    """Write a Feast feature repository for the root to OUTPUT_DIRECTORY."""
    from taxi_assets.cli import model

    model.export_feast(location, output_directory)
