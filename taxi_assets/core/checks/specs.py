"""How a check is declared, and the result that it stores."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec import Struct

MAX_EXAMPLE_ROWS = 5

type CheckLevel = Literal["pass", "warn", "fail"]
type CheckKind = Literal["blocking", "warning", "drift"]


class Finding(NamedTuple):
    """The return value of a check function."""

    level: CheckLevel
    value: float
    message: str
    rows: Sequence[dict[str, str]] = ()  # examples of offending rows


class CheckResult(Struct, frozen=True, omit_defaults=True):
    check: str
    level: CheckLevel
    message: str
    value: float
    threshold: str
    rows: list[dict[str, str]] = []


@dataclass(frozen=True)
class CheckSpec[Data]:
    name: str
    stage: str
    kind: CheckKind
    threshold: str
    description: str
    evaluate: Callable[[Data], Finding]

    def __call__(self, data: Data) -> CheckResult:
        return self.create_result(self.evaluate(data))

    def create_result(self, finding: Finding) -> CheckResult:
        level, value, message, rows = finding
        examples = list(rows[:MAX_EXAMPLE_ROWS])
        return CheckResult(self.name, level, message, float(value), self.threshold, examples)


DECLARED_CHECKS: list[CheckSpec[Any]] = []


def declare_check[Data](
    stage: str, kind: CheckKind, threshold: str
) -> Callable[[Callable[[Data], Finding]], CheckSpec[Data]]:
    """Register a function `check_NAME` as the check NAME, described by its docstring.

    The function must be in a module that `checks.registry` imports.

    Args:
        stage: The asset that the check belongs to.
        kind: A "blocking" or "warning" check receives the stage's data from `checks.inputs`, both
            in a build and in verification. A "drift" check receives two months' statistics.
        threshold: The passing condition, which is shown beside the measured value.
    """

    def register(evaluate: Callable[[Data], Finding]) -> CheckSpec[Data]:
        name = evaluate.__name__.removeprefix("check_")
        description = " ".join((inspect.getdoc(evaluate) or "").split())
        DECLARED_CHECKS.append(CheckSpec(name, stage, kind, threshold, description, evaluate))
        return DECLARED_CHECKS[-1]

    return register
