import pytest

from gputop.model.settings import Settings
from gputop.settings import load_settings
from gputop.util.errors import InputError
from gputop.util.units import GIB

FULL = """\
interval: 5s
targets:
  utilization: {min: 70%, window: 30m}
  models:
    T4: {sessions: {max: 6}}
budgets: {default: 4Gi, namespaces: {vdi: 3Gi}}
pods: {labels: [team]}
xids: {109: application}
contexts:
  prod: {readonly: true, feed: {prometheus: monitoring/prometheus:9090}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None, **environ):
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(str(tmp_path / "config.yaml"), flags or {}, environ)

    return load


def test_a_file_sets_ratios_durations_sizes_and_maps(load):
    settings = load(FULL)
    assert (settings.interval, settings.targets.utilization.min, settings.targets.utilization.window) == (
        5,
        0.7,
        1800,
    )
    assert (settings.targets.session_range("Tesla T4"), settings.targets.session_range("NVIDIA A10")) == (
        (4, 6),
        (4, 8),
    )
    assert (settings.budgets.default, settings.budgets.namespaces, settings.xids) == (
        4 * GIB,
        {"vdi": 3 * GIB},
        {109: "application"},
    )
    assert settings.contexts["prod"].feed.prometheus.url == "monitoring/prometheus:9090"
    assert load(FULL.replace("\n", "\r\n").encode("utf-16")) == settings
    assert load("# nothing yet\n") == Settings()


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    assert load("interval: 5", GPUTOP_INTERVAL="7").interval == 7
    assert load("interval: 5", {"interval": "9", "exporter.listen": None}, GPUTOP_INTERVAL="7").interval == 9
    settings = load(
        FULL, GPUTOP_NODE_NAME="n", GPUTOP_PODS_LABELS="a,b", GPUTOP_TARGETS_UTILIZATION_MIN="0.5"
    )
    assert (settings.exporter.node_name, settings.pods.labels) == ("n", ("a", "b"))
    assert (settings.targets.utilization.min, settings.targets.utilization.window) == (0.5, 1800)


def test_the_variables_that_kubernetes_sets_for_a_service_are_ignored(load):
    links = ("SERVICE_HOST", "EXPORTER_SERVICE_PORT_GPUTOP", "PORT", "CLUSTER_PORT_9450_TCP_ADDR")
    assert load("", **{f"GPUTOP_{name}": "x" for name in links}) == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "targets:\n  utilisation: {min: 0.5}",
            r"config.yaml:2: Unknown setting 'targets.utilisation'. Did you mean 'utilization'\?",
        ),
        ("listen: ':1'", r":1: Unknown setting 'listen'. Did you mean 'exporter.listen'\?"),
        ("targets:\n  utilization:\n    min: 80", r":3: targets.utilization.min: '80' is above 1"),
        ("targets: {sessions: {min: 9}}", r"min \(9\) is above max \(8\)"),
        ("targets: {sessions: {max: 4.5}}", "not a whole number"),
        ("interval: 0", "not between"),
        ("interval: 1\ninterval: 2", ":2: 'interval' is also set at .*:1"),
        ("budgets: {default: 4096}", "Give a unit"),
        ("exporter: {role: nod}", "Did you mean 'node'"),
        ("readonly: maybe", "neither true nor false"),
        ("targets: 5", "must have keys"),
        ("- a", "must be keys with values"),
        ("a: [", "line"),
    ],
)
def test_a_wrong_key_or_value_is_refused_with_its_location(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_an_unknown_variable_is_ignored_with_a_warning(tmp_path):
    environ = {"XDG_CONFIG_HOME": str(tmp_path), "GPUTOP_INTERVALL": "1", "GPUTOP_VERSION": "1.0"}
    warnings = []
    assert load_settings(environ=environ, warn=warnings.append) == Settings()
    assert warnings == [
        "Unknown setting GPUTOP_INTERVALL is ignored. Did you mean 'GPUTOP_INTERVAL'?",
        "Unknown setting GPUTOP_VERSION is ignored.",
    ]


def test_a_wrong_variable_or_flag_is_named(load):
    with pytest.raises(InputError, match=r"^GPUTOP_INTERVAL: interval: 'fast' is not a duration"):
        load("", GPUTOP_INTERVAL="fast")
    with pytest.raises(InputError, match=r"^--interval: interval: 'fast' is not a duration"):
        load("", {"interval": "fast"})


def test_a_named_file_must_exist_and_the_default_need_not(tmp_path):
    assert load_settings(environ={"XDG_CONFIG_HOME": str(tmp_path)}) == Settings()
    with pytest.raises(InputError, match="No such file"):
        load_settings(environ={"GPUTOP_CONFIG": str(tmp_path / "none")})


def test_secrets_stay_out_of_the_settings_repr(load):
    assert "hunter2" not in repr(load("feed: {prometheus: {password: hunter2}}"))
