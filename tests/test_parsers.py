"""Whatever a parser is given, it returns a value or a named error. Valid input parses correctly.

Cgroups, YAML and files of objects have their properties beside their other tests.
"""

import json
import math
from contextlib import suppress
from fractions import Fraction

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as reference_quantity
from prometheus_client.parser import text_string_to_metric_families

from gputop.demo.simulation import Simulation
from gputop.deviceplugin.check_file import check_text
from gputop.deviceplugin.schema import CONFIG, Items, Keys
from gputop.feeds.exporter import parse_snapshot
from gputop.feeds.prometheus.client import parse_matchers, quoted
from gputop.kube.auth.kubeconfig import load_config
from gputop.model.device_ids import DeviceId, parse_device_id
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.model.sharing.hami import hami_grants
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.node.sources.dcgm_fields import FIELDS
from gputop.node.sources.dcgm_parser import parse_metrics
from gputop.settings import leaf_keys, load_settings
from gputop.util.errors import InputError
from gputop.util.exposition import parse_samples
from gputop.util.http import parse_url, redact_url
from gputop.util.text import printable
from gputop.util.units import parse_duration, parse_memory, parse_milli, parse_quantity
from gputop_exporter.server import parse_listen
from tests.cases import CASES

AWKWARD = [
    *("", " ", "\n", "\t", "\x00", "\x1b[2J", "\ud800", "²", "٣", "\u2028", "é", "\\", '"', "'", "%", "_"),
    *("0", "1", "-1", "1.5", ".", "1e999", "1e-999", "nan", "inf", "0x10", "9" * 30, "9" * 5000),
]
WORDS = st.sampled_from(
    [*AWKWARD, "true", "null", "2s", "80%", "4Gi", "a=1,b=2", "v1", "all", "nvidia.com/gpu"]
)
SCALARS = WORDS | st.none() | st.booleans() | st.integers() | st.floats()
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(WORDS, SCALARS, max_size=2)
UUID = "GPU-8f2c0a1e-0000-4000-8000-00000000000a"


def near(*pieces):
    """Text made of a grammar's own pieces in any order, which gets further than random text does."""
    return st.lists(st.sampled_from([*pieces, *pieces, *AWKWARD]), max_size=8).map("".join) | st.text()


def outcome(parse, *arguments):
    """The value, or None after an error that is fit to be shown."""
    try:
        return parse(*arguments)
    except InputError as error:
        message = str(error)
    assert 10 < len(message) < 1000
    assert message == printable(message)
    return None


@st.composite
def corrupted(draw, tree):
    """The tree with a few of its parts replaced, removed or renamed."""
    tree = json.loads(json.dumps(tree))
    for _ in range(draw(st.integers(1, 3))):
        parent = tree
        while parent:
            key = draw(st.sampled_from(list(parent if isinstance(parent, dict) else range(len(parent)))))
            if parent[key] and isinstance(parent[key], dict | list) and draw(st.integers(0, 7)):
                parent = parent[key]
                continue
            parent[key] = draw(VALUES)
            if isinstance(parent, dict) and not draw(st.integers(0, 5)):
                parent[draw(WORDS)] = parent.pop(key)
            break
    return tree


@st.composite
def edited(draw, text):
    """The text with a few spans replaced."""
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(text)))
        piece = draw(WORDS | st.sampled_from([*":-{}[],&*!|>#?", "<<: ", "&a ", "*a", "---\n", "!!int "]))
        text = text[:at] + piece + text[at + draw(st.integers(0, 12)) :]
    return text


TEXTS = {
    parse_quantity: ("Gi", "k", "m", "E", "e3", "+", "4"),
    parse_milli: ("Gi", "k", "m", "E", "e3", "+", "4"),
    parse_memory: ("Gi", "Mi", "Ei", "4"),
    parse_duration: ("s", "ms", "µs", "h", "d", "w", "4"),
    parse_device_id: (UUID, "MIG-", "::", "/", "-", "nvidia", "/gi", "/vgpu", "gpu-", "-mig-", "4"),
    hami_grants: (UUID, ",NVIDIA,", ",", ":", ";", "[", "4"),
    parse_selector: ("a", "x.io/b", "=", "!=", "!", ",", " in ", " notin ", "(", ")", ">", "4"),
    parse_matchers: ("a", "=", "=~", '"b"', ",", "{", "}"),
    parse_listen: (":", "[", "]", "::1", "host", "9450"),
}


@pytest.mark.parametrize("parse", TEXTS, ids=lambda parse: parse.__name__)
@given(st.data())
def test_any_text_gives_a_value_or_a_named_error(parse, data):
    value = outcome(parse, data.draw(near(*TEXTS[parse])))
    assert not isinstance(value, float) or 0 <= value < math.inf


@pytest.mark.parametrize("parse", TEXTS, ids=lambda parse: parse.__name__)
def test_a_long_run_of_near_misses_ends(parse):
    """A pattern that backtracks would run into pytest's timeout."""
    for piece in (*TEXTS[parse], "9", "a", " ", "a=b,"):
        for start in ("", TEXTS[parse][0]):
            outcome(parse, start + piece * (2**18 // len(piece)) + "\x00")


@given(
    near("http://", "https://", "ftp://", "host", "u:p@", "@", ":", "9400", "[", "]", "::1", "/", "?", "xn--")
)
def test_any_address_gives_a_url_without_its_password_or_a_named_error(text):
    if url := outcome(parse_url, text, "/metrics"):
        assert (url.scheme[:4], "u:p@" in redact_url(url).split("/")[2]) == ("http", False)


@given(
    st.decimals(0, 10**6, places=3), st.sampled_from(["", "m", "k", "M", "G", "Ki", "Mi", "Gi", "Ti", "e3"])
)
def test_a_quantity_is_what_the_kubernetes_package_reads_rounded_up(number, suffix):
    expected = Fraction(reference_quantity(text := f"{number}{suffix}"))
    assert (parse_quantity(text), parse_milli(text)) == (math.ceil(expected), math.ceil(expected * 1000))


@given(st.tuples(*[st.integers(0, 999)] * 4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    days, hours, minutes, seconds = parts
    assert (
        parse_duration("{}d{}h{}m{}s".format(*parts)) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    )


@given(st.uuids(), *[st.integers(0, 999)] * 3)
def test_each_form_of_device_id_gives_back_its_parts(uuid, minor, mig, replica):
    gpu_uuid = f"GPU-{uuid}"
    forms = {
        gpu_uuid: DeviceId(gpu_uuid),
        f"{gpu_uuid}::{replica}": DeviceId(gpu_uuid, replica=replica),
        f"{gpu_uuid}-{replica}": DeviceId(gpu_uuid, replica=replica),
        f"MIG-{uuid}::{replica}": DeviceId(f"MIG-{uuid}", replica=replica),
        f"MIG-{gpu_uuid}/{mig}/0": DeviceId(gpu_uuid, mig=mig),
        f"nvidia{minor}/gi{mig}/vgpu{replica}": DeviceId(minor=minor, mig=mig, replica=replica),
        f"gpu-{minor}-mig-1g5gb-19-{mig}": DeviceId(minor=minor, mig_profile="1g5gb"),
    }
    assert {text: parse_device_id(text) for text in forms} == forms


TERMS = {
    "a": lambda labels: "a" in labels,
    "!b": lambda labels: "b" not in labels,
    "a=1": lambda labels: labels.get("a") == "1",
    "b != 2": lambda labels: labels.get("b") != "2",
    "a in (1, x)": lambda labels: labels.get("a") in ("1", "x"),
    "b notin (2,)": lambda labels: labels.get("b") not in ("2", ""),
    "a>1": lambda labels: labels.get("a") == "2",
}


@given(
    st.lists(st.sampled_from(list(TERMS))),
    st.dictionaries(st.sampled_from("ab"), st.sampled_from(["", "1", "2", "x"])),
)
def test_a_selector_matches_when_each_of_its_terms_does(terms, labels):
    assert parse_selector(",".join(terms)).matches(labels) == all(TERMS[term](labels) for term in terms)


@given(st.text())
def test_any_quoted_text_is_one_matcher(text):
    assert parse_matchers(matcher := f"a={quoted(text)}") == matcher


@given(
    st.dictionaries(st.sampled_from("abc"), st.text('ab \\"n{},=#é', max_size=6)), st.floats(allow_nan=False)
)
def test_a_sample_is_what_prometheus_client_reads(labels, value):
    line = "m{" + ",".join(f"{name}={quoted(text)}" for name, text in labels.items()) + f"}} {value}\n"
    assert parse_samples(line) == ([("m", labels, value)], 0)
    with suppress(ValueError):  # It trips over some valid lines.
        [[expected]] = (family.samples for family in text_string_to_metric_families(line))
        assert (expected.labels, expected.value) == (labels, value)


@given(st.lists(near("m", "{", "}", 'a="b"', ",", "=", " 1", " NaN", "#"), max_size=4))
def test_a_bad_line_does_not_affect_the_other_lines(lines):
    samples, _ = parse_samples("\n".join(["first 1", *lines, "last 2"]))
    assert (samples[0], samples[-1]) == (("first", {}, 1), ("last", {}, 2))


def test_metrics_output_full_of_near_misses_is_parsed_in_time():
    lines = ("m{" + piece * (60_000 // len(piece)) for piece in ('a="b",', "} ", "} 1", '"', "\\", " ", "a"))
    assert parse_samples("\n".join(f"{line}!" for line in lines)) == ([], 7)


def check_attribution(data):
    for reading in outcome(parse_metrics, data, "The page") or ():
        for gpu in UsageTracker("n", Settings()).account(NodeInputs(dcgm=reading), 0, 0).gpus:
            assert 0 <= (gpu.utilization_ratio or 0) <= 1
            assert (gpu.unattributed_memory_bytes or 0) >= 0


LABELS = st.dictionaries(
    st.sampled_from(["gpu", "device", "GPU_I_ID", "GPU_I_PROFILE", "pod", "pod_uid", "vgpu", "Hostname"]),
    WORDS,
)


@given(st.lists(st.tuples(st.sampled_from(sorted(FIELDS)), LABELS, WORDS | st.floats() | st.integers())))
def test_any_dcgm_samples_give_values_in_range_or_a_named_error(rows):
    output = ""
    for name, labels, value in rows:
        pairs = "".join(f",{key}={json.dumps(text)}" for key, text in labels.items())
        output += f'{name}{{UUID="GPU-a"{pairs}}} {value}\n'
    check_attribution(output.encode(errors="surrogatepass"))


@given(
    edited((CASES / "dcgm/per-process-rows-4x.prom").read_text()).map(
        lambda text: text.encode(errors="surrogatepass")
    )
    | st.binary()
)
def test_any_damaged_dcgm_output_gives_values_in_range_or_a_named_error(data):
    check_attribution(data)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("input") / "file"


def written(file, content):
    text = content if isinstance(content, str) else yaml.safe_dump(content)
    file.write_bytes(text.encode(errors="surrogatepass"))
    return str(file)


SETTINGS = msgspec.to_builtins(Settings()) | {
    "xids": {"79": "hardware"},
    "budgets": {"namespaces": {"vdi": "4Gi"}},
    "contexts": {"eu": {"feed": {"prometheus": "host:9090"}}},
}


@given(corrupted(SETTINGS) | edited(yaml.safe_dump(SETTINGS)))
def test_any_settings_file_gives_settings_or_a_named_error(file, content):
    assert isinstance(outcome(load_settings, written(file, content), {}, {}), Settings | None)


@pytest.mark.filterwarnings("ignore:Unknown setting")
@given(st.sampled_from(["_".join(keys).upper() for keys in leaf_keys()]) | WORDS, near("=", ",", "s", "a"))
def test_any_variable_gives_settings_or_a_named_error(file, name, text):
    environ = {"XDG_CONFIG_HOME": str(file), f"GPUTOP_{name}": text}
    assert isinstance(outcome(load_settings, None, {}, environ), Settings | None)


KUBECONFIG = {
    "current-context": "a",
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": "n"}}],
    "clusters": [{"name": "a", "cluster": {"server": "https://api.invalid", "certificate-authority": "ca"}}],
    "users": [{"name": "a", "user": {"tokenFile": "t", "exec": {"command": "./login", "args": ["x"]}}}],
}


@given(corrupted(KUBECONFIG) | edited(yaml.safe_dump(KUBECONFIG)))
def test_any_kubeconfig_gives_a_server_or_a_named_error(file, content):
    config = outcome(load_config, written(file, content))
    assert config is None or config.server.startswith(("http://", "https://"))


def example(rule):
    """A config of the device plugin with every key."""
    if isinstance(rule, Keys):
        return {key: example(below) for key, below in rule.fields.items()}
    if isinstance(rule, Items):
        return [example(rule.each)]
    words = (True, 4, "gpu", "v1", "none", "auto", "uuid", "packed", "envvar")
    return next(filter(rule.accepts, words), None)


PLUGIN = example(CONFIG)
CONFIG_MAP = (CASES / "plugin-config/valid-but-never-selected.yaml").read_text()


def test_the_inputs_are_valid_before_they_are_corrupted(file):
    assert load_settings(written(file, SETTINGS), {}, {}).xids == {79: "hardware"}
    assert load_config(written(file, KUBECONFIG)).namespace == "n"
    assert "The plugin loads it" in check_text(yaml.safe_dump(PLUGIN), "file")[-1].message


@settings(max_examples=200)
@given(corrupted(PLUGIN).map(yaml.safe_dump) | edited(yaml.safe_dump(PLUGIN)) | edited(CONFIG_MAP))
def test_any_plugin_config_gives_findings_or_a_named_error(text):
    assert outcome(check_text, text, "file") != []


@pytest.fixture(scope="module")
def snapshot():
    return msgspec.to_builtins(Simulation(Settings()).read()[0][0])


@given(st.data())
def test_any_snapshot_gives_values_in_range_or_a_named_error(snapshot, data):
    read = outcome(parse_snapshot, json.dumps(data.draw(corrupted(snapshot))).encode(), "The page")
    for gpu in getattr(read, "gpus", ()):
        assert 0 <= (gpu.utilization_ratio or 0) <= 1.001
        assert all(0 <= (pod.memory_used_bytes or 0) <= 2**60 for pod in gpu.pods)
