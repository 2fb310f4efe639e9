"""All declared checks, in stage order and with each stage's blocking checks first."""

from typing import Any

from taxi_assets.core.checks import drift, history, leakage, quality  # noqa: F401  (registration)
from taxi_assets.core.checks.specs import DECLARED_CHECKS, CheckResult, CheckSpec, Finding
from taxi_assets.core.columns import STAGES

CHECKS: dict[str, CheckSpec[Any]] = {
    spec.name: spec
    for stage in STAGES
    for kind in ("blocking", "warning", "drift")
    for spec in DECLARED_CHECKS
    if (spec.stage, spec.kind) == (stage, kind)
}
MAIN_CHECKS = dict(
    zip(
        STAGES,
        ("readable", "rows_accounted", "grid_complete", "no_leakage", "splits_ordered"),
        strict=True,
    )
)


def run_checks(stage: str, data: object) -> list[CheckResult]:
    """Run the checks of `stage`, except drift checks, on its data from `checks.inputs`."""
    return [spec(data) for spec in CHECKS.values() if spec.stage == stage and spec.kind != "drift"]


def create_stage_failure(stage: str, message: str, value: float = 1) -> CheckResult:
    """Return a failure of the main check of `stage`, for data that cannot be loaded."""
    return CHECKS[MAIN_CHECKS[stage]].create_result(Finding("fail", value, message))
