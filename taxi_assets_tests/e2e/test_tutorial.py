"""The tutorial's code blocks run as written."""

import re
import shlex
from pathlib import Path

import pandas as pd

from taxi_assets_tests.support import roots

CHECKOUT = Path(__file__).parents[2]


def list_code_blocks(page, language):
    text = (CHECKOUT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_tutorial_commands_print_the_documented_output(tmp_path):
    commands = "".join(list_code_blocks("docs/tutorial.md", "sh")).splitlines()
    demo_output, status_output = (
        roots.run_cli(*shlex.split(command)[1:], cwd=tmp_path).stdout for command in commands
    )
    assert demo_output.startswith(list_code_blocks("README.md", "text")[0])
    assert list_code_blocks("docs/tutorial.md", "text")[0] in status_output


def test_tutorial_model_beats_the_weekly_baseline(built_root, tmp_path, monkeypatch):
    # This root has the demo's months, but 12 zones instead of 263, so the five fits are fast.
    roots.copy_root(built_root, tmp_path / "tutorial" / "data" / "demo")
    monkeypatch.chdir(tmp_path / "tutorial")
    namespace = {}
    for code in list_code_blocks("docs/tutorial.md", "python"):
        exec(code, namespace)

    overall_errors = namespace["errors"].query("month == 'overall'").set_index("model")
    assert overall_errors.loc["LGBMRegressor", "ratio_to_lag_168h"] < 1
    forecast = namespace["forecast"]
    assert set(forecast["pickup_hour"]) == {pd.Timestamp("2024-04-01")}
    assert list(forecast["zone"]) == [f"Synthetic zone {zone}" for zone in range(1, 13)]
    assert (forecast["forecast"] > 0).all()
    assert len(namespace["day_ahead"]) == 24 * 12
    assert Path("forecast.png").read_bytes().startswith(b"\x89PNG")
