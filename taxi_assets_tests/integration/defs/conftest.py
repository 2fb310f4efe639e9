import shutil

import dagster as dg
import pytest

from taxi_assets.defs import build_definitions
from taxi_assets.defs.instance import home
from taxi_assets.store.root import Root
from taxi_assets_tests.support.deployment import Deployment


def open_root_instance(root):
    return dg.DagsterInstance.from_config(str(home.configure_dagster_home(Root(root))))


@pytest.fixture(scope="session")
def _empty_home(tmp_path_factory):
    """Copying the databases is much faster than creating them."""
    root = tmp_path_factory.mktemp("empty")
    with open_root_instance(root) as instance:
        instance.get_runs(), instance.all_instigator_state()
    return root / ".dagster"


@pytest.fixture
def deployment(root, _empty_home):
    """The definitions of `root`, on the instance that the commands also use."""
    shutil.copytree(_empty_home, root / ".dagster")
    with open_root_instance(root) as instance:
        yield Deployment(build_definitions(root), instance)


@pytest.fixture
def shared_instance(tmp_path, _empty_home):
    """An instance that belongs to no root."""
    shutil.copytree(_empty_home, tmp_path / "shared/.dagster")
    with open_root_instance(tmp_path / "shared") as instance:
        yield instance
