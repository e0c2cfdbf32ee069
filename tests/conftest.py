"""What holds for every test: no real cluster or settings in reach, and the same run each time."""

import gc
import os
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import tools
from tests.lab.fixtures import (  # noqa: F401
    _control_planes,
    _enter_netns_before_other_fixtures,
    api_server,
    cluster,
    netns,
)

settings.register_profile(
    "gputop", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gputop")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests that need a server.")
    parser.addoption("--sweep", action="store_true", help="Run the whole of a sweep, and not a sample.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("sweep"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_collection_finish():
    # What is imported by now lives to the end, and each full collection would scan all of it again.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


def pytest_configure(config):
    # Textual reads these when it is imported. They save frames that no test looks at.
    os.environ.update(TEXTUAL_ANIMATIONS="none", TEXTUAL_FPS="10")
    tools.quick, tools.sweep = config.getoption("quick"), config.getoption("sweep")
    if tools.quick:
        settings.register_profile("quick", settings.default, max_examples=20)
        settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _isolated_session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GPUTOP_", "KUBERNETES_SERVICE_")) or name == "NO_COLOR":
                patch.delenv(name)
        patch.setenv("KUBECONFIG", str(folder / "no-kubeconfig"))
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        yield


@pytest.fixture(autouse=True, scope="module")
def _small_collections():
    """Set aside what earlier modules have left, so that a collection in this one need not scan it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_settings_folder(monkeypatch):
    with TemporaryDirectory(prefix="gputop-config-") as folder:
        monkeypatch.setenv("XDG_CONFIG_HOME", folder)
        yield


def _forbid_skip(report):
    if report.skipped and tools.in_ci() and not tools.quick and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (with CI=true nothing may be skipped)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
