import sys

import pandas as pd
import pytest

from taxi_assets import Dataset, TaxiError
from taxi_assets.store.plugins import list_plugin_digests
from taxi_assets.store.root import Root
from taxi_assets_tests.support import roots

PLUGIN = '''
    from my_constants import FACTOR

    @feature(lags=[1])
    def scaled(history):
        """The last count, scaled."""
        counts = history.get_lag(1)
        return counts * FACTOR
'''
MONTHS = ["2024-01", "2024-02", "2024-03"]


@pytest.fixture
def plugin_root(built_root, write_plugin):
    write_plugin("FACTOR = 2", "my_constants")
    write_plugin(PLUGIN)
    roots.run_backfill(roots.write_settings(built_root, plugins=["my_features"]))
    return built_root


@pytest.mark.parametrize(
    ("module", "code", "factor"),
    [("my_constants", "FACTOR = 3", 3), ("my_features", PLUGIN.replace("* F", "/ F"), 0.5)],
)
def test_edited_logic_or_constant_rebuilds_features(
    plugin_root, write_plugin, module, code, factor
):
    digests = list_plugin_digests(Root(plugin_root))
    write_plugin(code, module)
    assert list_plugin_digests(Root(plugin_root))["my_features"] != digests["my_features"]
    assert roots.get_states(plugin_root) == dict.fromkeys(MONTHS, "stale")
    assert roots.run_backfill(plugin_root) == {m: ["features", "splits"] for m in MONTHS}
    x, _ = Dataset(plugin_root).xy("train")
    assert (x["scaled"] == x["lag_1h"] * factor).all()


def test_edited_docstring_or_variable_name_rebuilds_nothing(plugin_root, write_plugin):
    write_plugin(PLUGIN.replace("last count", "latest count").replace("counts", "values"))
    assert roots.run_backfill(plugin_root) == {}


def test_new_process_computes_same_fingerprint(plugin_root):
    assert "stale" not in roots.run_cli_process("status", "--root", plugin_root).stdout


def test_absent_plugin_allows_reads_but_computes_no_row(plugin_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status = roots.get_statuses(plugin_root)["2024-03"]
    assert status.state == "ready"
    assert "recorded fingerprint is trusted" in " ".join(status.warnings)
    with pytest.warns(UserWarning, match="my_features cannot be imported"):
        assert "scaled" in Dataset(plugin_root).xy("val")[0]
    with pytest.raises(TaxiError, match="my_features cannot be imported"):
        Dataset(plugin_root).serving_rows()
    with pytest.raises(TaxiError, match="my_features cannot be imported"):
        roots.run_backfill(plugin_root, "2024-04")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_module", "my_features cannot be imported: ModuleNotFoundError"),
        ("def broken(:", "my_features cannot be imported: SyntaxError"),
        ("raise SystemExit(0)", "my_features cannot be imported: SystemExit"),
        ("", "declares no @feature"),
        ("@feature(lags=1)\ndef f(h): pass", "The lags of f must be"),
        ("@feature(lags=[0])\ndef f(h): pass", "f reads the count 0 h"),
        ("@feature()\ndef lag_1h(h): pass", "lag_1h is already in use"),
        ("@feature()\ndef f(h): pass\n" * 2, "f is already in use"),
        ("@feature()\ndef f(h): 1 / 0", "f of the plugin my_features raised ZeroDivisionError"),
        ("@feature(lags=[2])\ndef f(h): h.get_lag(1)", "Lag 1 is not declared"),
        ("@feature()\ndef f(h): pass", "f of the plugin my_features must return a numeric"),
        ("@feature(lags=[1])\ndef f(h): return h.get_lag(1).T", "got (12, 744)"),
        ("@feature(lags=[1])\ndef f(h): return h.get_lag(1) + np.inf", "an infinite value"),
        ("@feature(lags=[1])\ndef f(h): return np.roll(h.get_lag(1), -1, 0)", "f leaks"),
    ],
)
def test_defective_plugin_gives_one_message_and_publishes_nothing(
    root, write_plugin, code, message
):
    write_plugin(code)
    roots.write_settings(root, plugins=["my_features"])
    try:
        [failure] = [result.failure for result in roots.try_backfill(root, "2024-01")]
    except TaxiError as error:
        failure = str(error)
    assert message in failure
    assert "\n" not in failure
    assert roots.get_table_digests(root) == {}


@pytest.mark.parametrize(
    ("directory", "name"), [("built_root", "payload"), (".", "built_root.payload")]
)
@pytest.mark.parametrize("is_other_root", [False, True])
def test_module_inside_a_root_is_never_run(
    built_root, root, tmp_path, monkeypatch, directory, name, is_other_root
):
    marker = tmp_path / "was_run"
    for file_name in ("payload.py", "__init__.py"):
        (built_root / file_name).write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.chdir(tmp_path / directory)
    monkeypatch.setattr(sys, "path", ["", str(built_root), *sys.path])
    opened = roots.write_settings(root if is_other_root else built_root, plugins=[name])
    with pytest.raises(TaxiError, match="inside a root is never imported"):
        Dataset(opened)
    assert not marker.exists()


def test_plugin_in_package_is_imported(root, write_plugin, tmp_path):
    (tmp_path / "project/team/features").mkdir(parents=True)
    write_plugin("@feature()\ndef zone(h): return h.zone_ids[None]", "team/features/zones")
    roots.run_backfill(roots.write_settings(root, plugins=["team.features.zones"]), "2024-01")
    features = pd.read_parquet(root / "features")
    assert (features["zone"] == features["pickup_location_id"]).all()
