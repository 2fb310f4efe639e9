"""The calendar, paths and command line that the peer implementations share.

Each peer writes the five tables of taxi-assets, for yellow trips with the default settings. The
peers skip outage detection and fingerprints, and hard-link earlier folds as taxi-assets does.
"""

import shutil
import sys
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

ZONE_COUNT = 263
LAGS = (1, 2, 24, 168)
WEEK_LAGS = range(24, 169, 24)
NO_HOUR = datetime(1970, 1, 1)


@dataclass
class Month:
    source: Path
    root: Path
    name: str

    def __post_init__(self):
        self.start = datetime.fromisoformat(f"{self.name}-01")
        self.end = (self.start + timedelta(days=31)).replace(day=1)
        self.test_start = self.end - timedelta(days=7)
        self.val_start = self.test_start - timedelta(days=5)
        self.splits = {
            "train": (self.start, self.val_start),
            "val": (self.val_start, self.test_start),
            "test": (self.test_start, self.end),
        }

    @cached_property
    def dst_hours(self):
        """The hours that daylight saving time skips and repeats, or `NO_HOUR` for each."""
        hours_by_is_skipped = {}
        for index in range((self.end - self.start).days * 24):
            hour = self.start + timedelta(hours=index)
            local_hour = hour.replace(tzinfo=ZoneInfo("America/New_York"))
            if local_hour.utcoffset() != (second_offset := local_hour.replace(fold=1).utcoffset()):
                hours_by_is_skipped[local_hour.utcoffset() < second_offset] = hour
        return hours_by_is_skipped.get(True, NO_HOUR), hours_by_is_skipped.get(False, NO_HOUR)

    def get_table_path(self, table):
        path = self.root / table / f"{self.name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def get_split_path(self, name):
        return self.get_table_path(f"splits/{self.name}/{name}")

    def find_previous_grid(self):
        path = self.root / "hourly_grid" / f"{self.start - timedelta(days=1):%Y-%m}.parquet"
        return path if path.exists() else None

    def copy_raw(self):
        name = f"yellow_tripdata_{self.name}.parquet"
        return shutil.copyfile(self.source / name, self.get_table_path("raw_trips"))

    def link_history(self):
        train_directory = self.get_split_path("train").parent
        for fold in (self.root / "splits").iterdir():
            for split in self.splits:
                if (
                    fold.name < self.name
                    and (split_path := fold / split / f"{fold.name}.parquet").exists()
                ):
                    (train_directory / f"{fold.name}-{split}.parquet").hardlink_to(split_path)


def main(build_month):
    """Build the months in argv (`SOURCE ROOT MONTH...`). Print the seconds, excluding imports."""
    source, root, *names = sys.argv[1:]
    started = time.perf_counter()
    for name in names:
        build_month(Month(Path(source), Path(root), name))
    print(time.perf_counter() - started)
