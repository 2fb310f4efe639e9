import subprocess
import sys
import types

import pytest

from taxi_assets.core.code_digest import compute_code_digest

SOURCE = '''
import datetime, functools, re
import numpy as np

LIMIT = 3
NAMES = {"a", "b"}
WEIGHTS = np.array([1.0, 2.0])
START = datetime.date(2024, 1, 1)
PATTERN = re.compile("x+")
UNUSED = 1

class Scaler:
    FACTOR = 2

    def __init__(self, offset):
        self.offset = offset

    def scale(self, value):
        return value * self.FACTOR + self.offset

    def unused_method(self):
        return 10

SCALER = Scaler(4)

@functools.cache
def clip(value, floor=0):
    return max(value, floor) if value else clip(1)

def create(exponent):
    def compute(first, second):
        """Docstring."""
        total = first - second
        alpha, beta = total, second
        shift = lambda item: item + alpha - beta
        if total > LIMIT and str(total) in NAMES:
            total = np.sum([shift(weight) for weight in WEIGHTS])
        return SCALER.scale(clip(total)) ** exponent, START, PATTERN
    return compute

result = create(5)
'''


def compute_digest(source):
    module = types.ModuleType("example")
    exec(source, vars(module))
    return compute_code_digest(module.result, package="example")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("first - second", "first + second"),
        ("first - second", "second - first"),
        ("item + alpha - beta", "item + beta - alpha"),
        ("LIMIT = 3", "LIMIT = 4"),
        ("LIMIT = 3", "LIMIT = 3.5"),
        ("total > LIMIT", "total >= LIMIT"),
        ("LIMIT and", "LIMIT or"),
        ('"b"', '"c"'),
        ("2.0]", "3.0]"),
        ("2024", "2025"),
        ("x+", "y+"),
        ("np.sum", "np.mean"),
        ("max(", "min("),
        ("floor=0", "floor=1"),
        ("FACTOR = 2", "FACTOR = 3"),
        ("+ self.offset", "- self.offset"),
        ("Scaler(4)", "Scaler(5)"),
        ("create(5)", "create(6)"),
    ],
)
def test_digest_changes_with_logic_or_constant(old, new):
    assert compute_digest(SOURCE.replace(old, new)) != compute_digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total", "difference"),
        ("first", "minuend"),
        ("alpha", "zeta"),
        ("LIMIT", "THRESHOLD"),
        ("FACTOR", "MULTIPLIER"),
        ("clip", "clamp"),
        ("scale", "multiply"),
        ("Scaler", "Multiplier"),
        ("compute", "evaluate"),
        ("exponent", "power"),
        ("Docstring.", "Other text."),
        ('"""Docstring."""', "# a comment\n"),
        ("first - second", "(first  # a comment\n - second)"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("return 10", "return 11"),
    ],
)
def test_digest_ignores_names_comments_and_unused_code(old, new):
    assert old in SOURCE
    assert compute_digest(SOURCE.replace(old, new)) == compute_digest(SOURCE)


INDIRECT_USES = {
    "inherited __call__": "def result(x): return helper.Child()(x)",
    "inherited __init__": "def result(x): return helper.Sized().size",
    "NamedTuple default": "def result(x): return helper.Options().scale",
    "NamedTuple method": "OPTIONS = helper.Options(1)\ndef result(x): return OPTIONS.apply(x)",
    "module as an argument": "def result(x): return getattr(helper, 'SCALE')",
    "import in the function": "def result(x):\n    from user_helper import SCALE\n    return SCALE",
}
HELPER = """
from typing import NamedTuple
SCALE = {scale}
class Base:
    def __call__(self, value): return value * {scale}
class Child(Base): pass
class SizedBase:
    def __init__(self): self.size = {scale}
class Sized(SizedBase): pass
class Options(NamedTuple):
    scale: int = {scale}
    def apply(self, value): return value * {scale}
"""


@pytest.mark.parametrize("use", INDIRECT_USES)
def test_digest_follows_indirect_uses_of_the_users_code(tmp_path, monkeypatch, use):
    digests = []
    for index, scale in enumerate([2, 2, 300]):
        (directory := tmp_path / str(index)).mkdir()
        (directory / "user_helper.py").write_text(HELPER.format(scale=scale))
        monkeypatch.syspath_prepend(directory)
        try:
            digests.append(compute_digest(f"import user_helper as helper\n{INDIRECT_USES[use]}"))
        finally:
            del sys.modules["user_helper"]
    assert digests[0] == digests[1] != digests[2]


def test_digest_is_equal_across_processes():
    script = (
        f"{SOURCE}\nfrom taxi_assets.core.code_digest import compute_code_digest\n"
        "print(compute_code_digest(result, package='__main__'))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == compute_digest(SOURCE)
