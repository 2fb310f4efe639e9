"""Generates the reference's tables from the declarations. Run `python -m docs.generate`."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.core.cleaning import CLEANING_RULES
from taxi_assets.core.columns import CLEAN_COLUMNS, GRID_COLUMNS, Column
from taxi_assets.core.features.feature_set import create_feature_set
from taxi_assets.store.settings import SETTING_SPECS, Settings

REFERENCE_DIRECTORY = Path(__file__).with_name("reference")
EXAMPLE_HORIZONS = (1, 3, 24, 48, 168)
GENERATED_REGION = re.compile(
    r"(?P<begin><!-- BEGIN GENERATED: (?P<name>\w+) -->).*?(?P<end><!-- END GENERATED -->)",
    re.DOTALL,
)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, with the pipes in its cells escaped."""
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows)
    )


def format_columns(columns: Iterable[Column]) -> str:
    rows = ((f"`{column.name}`", column.type, column.description) for column in columns)
    return format_table(("Column", "Type", "Description"), rows)


def format_cleaning_rules() -> str:
    rows = ((f"`{rule.reason}`", rule.description) for rule in CLEANING_RULES)
    return format_table(("Drop reason", "A trip is kept if"), rows)


def format_horizons() -> str:
    rows = []
    for horizon in EXAMPLE_HORIZONS:
        inputs = create_feature_set(horizon=horizon).inputs
        names = ", ".join(f"`{feature.name}`" for feature in inputs if feature.lags)
        rows.append((str(horizon), names))
    return format_table(("`horizon_hours`", "History columns, with the default label"), rows)


def format_checks() -> str:
    rows = (
        (f"`{check.stage}`", f"`{check.name}`", check.kind, check.description, check.threshold)
        for check in CHECKS.values()
    )
    return format_table(("Asset", "Check", "Kind", "Description", "Threshold"), rows)


def format_settings() -> str:
    rows = []
    for key, spec in SETTING_SPECS.items():
        value = getattr(Settings(), key)
        default = "unset" if value is None else f"`{json.dumps(value)}`"
        rows.append((f"`{key}`", default, spec.allowed_values, spec.description, spec.rebuilds))
    return format_table(("Key", "Default", "Values", "Description", "A change rebuilds"), rows)


def create_tables() -> dict[str, str]:
    """Return each generated table, by the name in its marker comment."""
    base_columns = create_feature_set().columns
    base_names = {column.name for column in base_columns}
    extended_columns = create_feature_set(features="extended").columns
    return {
        "clean_columns": format_columns(CLEAN_COLUMNS),
        "cleaning_rules": format_cleaning_rules(),
        "grid_columns": format_columns(GRID_COLUMNS),
        "base_columns": format_columns(base_columns),
        "extended_columns": format_columns(
            column for column in extended_columns if column.name not in base_names
        ),
        "horizons": format_horizons(),
        "checks": format_checks(),
        "settings": format_settings(),
    }


def render_page(text: str) -> str:
    """Return `text` with the current table between each pair of marker comments."""
    tables = create_tables()
    return GENERATED_REGION.sub(
        lambda match: f"{match['begin']}\n\n{tables[match['name']]}\n\n{match['end']}", text
    )


def main() -> None:
    for page in sorted(REFERENCE_DIRECTORY.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if (rendered := render_page(text)) != text:
            page.write_text(rendered, encoding="utf-8")
            print(f"Updated {page}")


if __name__ == "__main__":
    main()
