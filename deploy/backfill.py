"""Launch a backfill on the workers, through the GraphQL mutation that the UI uses.

    python deploy/backfill.py 2024-01 2024-12

`dagster job backfill` is unsuitable: it marks its backfill complete immediately, and Dagster does
not retry the runs of a completed backfill.
"""

import click
import requests

from taxi_assets.core.columns import STAGES
from taxi_assets.errors import TaxiError
from taxi_assets.store.root import Root

LAUNCH_MUTATION = """mutation ($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    __typename
    ... on LaunchBackfillSuccess { backfillId }
    ... on Error { message }
  }
}"""


def launch_backfill(ui_url: str, months: list[str], tags: dict[str, str] | None = None) -> str:
    """Launch a backfill that rebuilds only the stale tables of `months`, and return its ID."""
    params = {
        "partitionNames": months,
        "assetSelection": [{"path": [stage]} for stage in STAGES],
        "tags": [{"key": key, "value": value} for key, value in (tags or {}).items()],
        "runConfigData": {"ops": {"month": {"config": {"force": False}}}},
    }
    try:
        response = requests.post(
            f"{ui_url}/graphql",
            json={"query": LAUNCH_MUTATION, "variables": {"params": params}},
            timeout=120,
        )
        response.raise_for_status()
        result = response.json()["data"]["launchPartitionBackfill"]
    except requests.RequestException:
        raise TaxiError("The Dagster UI did not respond. Start it, or check --ui.") from None
    if "backfillId" not in result:
        raise TaxiError(
            f"Dagster rejected the backfill: {result.get('message', result['__typename'])}"
        )
    return str(result["backfillId"])


@click.command()
@click.argument("first")
@click.argument("last", required=False)
@click.option("--ui", envvar="TAXI_ASSETS_UI_URL", show_envvar=True, required=True, metavar="URL")
def main(first: str, last: str | None, ui: str) -> None:
    """Build the months FIRST to LAST of $TAXI_ASSETS_ROOT on the workers, without waiting."""
    try:
        backfill_id = launch_backfill(ui.rstrip("/"), Root().parse_month_range(first, last))
    except TaxiError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Launched backfill {backfill_id}. Follow it on the UI's Runs page.")


if __name__ == "__main__":
    main()
