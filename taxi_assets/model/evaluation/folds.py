"""Selects the folds of a backtest."""

from collections.abc import Callable, Sequence

from taxi_assets.core.columns import SPLITS
from taxi_assets.errors import TaxiError
from taxi_assets.model.fold import Fold
from taxi_assets.model.snapshot import Snapshot


def select_folds(
    snapshot: Snapshot,
    requested_months: Sequence[str] | None,
    get_skip_reason: Callable[[Fold], str | None],
) -> list[str]:
    """Return the requested months that can be scored, and warn about the others.

    Every fold is validated here, so that a stale one raises before any model is fitted.
    """
    if requested_months is None:
        snapshot.get_latest_month(SPLITS)  # warns about later months that failed to build
        requested_months = snapshot.list_built_months(SPLITS)
    elif isinstance(requested_months, str):
        requested_months = [requested_months]
    fold_months, skip_reasons = [], []
    for month in sorted(set(requested_months)):
        fold = Fold(snapshot, month)
        if reason := get_skip_reason(fold):
            skip_reasons.append(reason)
        else:
            fold_months.append(fold.month)
            fold.warn_about_counts()
    if not fold_months:
        raise TaxiError(" ".join(["There is no fold to score.", *skip_reasons[:1]]))
    snapshot.warnings[:0] = [f"Skipping a fold: {reason}" for reason in skip_reasons]
    return fold_months
