"""Compare LightGBM's error with base and extended features, on a directory of trip files."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from dataset import ZONE_COLUMN, build_dataset
from measure import print_table

from taxi_assets import Dataset, lightgbm_model
from taxi_assets.core import months
from taxi_assets.core.features import feature_set

BASE_COLUMNS = [ZONE_COLUMN, *(feature.name for feature in feature_set.create_feature_set().inputs)]
HEADINGS = ["all base columns", "base feature_names", "extended", "expected_count alone"]


def compute_errors(data: Dataset, month: str, scored_split: str) -> list[float]:
    """Return the MAE for each of `HEADINGS`. One extended root gives all models the same rows."""
    training_splits = ["train"] if scored_split == "val" else ["train", "val"]
    x, y = data.xy(*training_splits, month=month)
    x_scored, y_scored = data.xy(scored_split, month=month)
    extended_columns = list(x)
    for frame, splits in ((x, training_splits), (x_scored, [scored_split])):
        split_frames = [data.split(split, month) for split in splits]
        for name in sorted(set(BASE_COLUMNS) - set(extended_columns)):
            frame[name] = np.concatenate([rows[name] for rows in split_frames])
    forecasts = [
        lightgbm_model().set_params(n_jobs=1).fit(x[names], y).predict(x_scored[names])
        for names in (
            BASE_COLUMNS,
            [name for name in extended_columns if name in BASE_COLUMNS],
            extended_columns,
        )
    ]
    return [
        np.abs(forecast - y_scored).mean() for forecast in (*forecasts, x_scored["expected_count"])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("first")
    parser.add_argument("last")
    parser.add_argument("--service", default="yellow")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        month_names = months.list_range(options.first, options.last)
        data = build_dataset(
            Path(directory),
            options.source,
            month_names,
            service=options.service,
            features="extended",
        )
        for scored_split in ("val", "test"):
            errors_by_fold = {
                month: compute_errors(data, month, scored_split) for month in data.months
            }
            errors_by_fold["mean"] = np.mean(list(errors_by_fold.values()), axis=0)
            rows = [
                [month, *(f"{mae:.4f}" for mae in maes), f"{1 - maes[2] / maes[0]:.1%}"]
                for month, maes in errors_by_fold.items()
            ]
            print_table(f"Mean absolute error on {scored_split}", ["fold", *HEADINGS, "gain"], rows)


if __name__ == "__main__":
    main()
