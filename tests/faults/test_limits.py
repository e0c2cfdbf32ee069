"""The limits are those that docs/faults.md states, and each refuses with its name."""

import itertools
import re
from pathlib import Path

import pytest

from gputop.deviceplugin import check_file
from gputop.feeds import exporter
from gputop.feeds.prometheus import http_session as prometheus
from gputop.kube import client, objects_file, watch
from gputop.kube.auth import kubeconfig
from gputop.model.k8s import selector
from gputop.model.settings import Settings
from gputop.node.sources import dcgm, dcgm_parser
from gputop.settings import MAX_FILE_BYTES, load_settings
from gputop.util import exposition, yamlsafe
from gputop.util.errors import GputopError, InputError
from gputop.util.files import MAX_TOKEN_BYTES
from gputop.util.units import MIB, format_bytes
from gputop_exporter import server
from tests.cases import fleet_of
from tests.lab.mock import serve

PAGE = (Path(__file__).parents[2] / "docs/faults.md").read_text()
TIMEOUT = Settings().feed.prometheus.timeout
_DCGM_BYTES = format_bytes(dcgm_parser.MAX_METRICS_BYTES)
LIMITS = {
    "Settings file": format_bytes(MAX_FILE_BYTES),
    "Token file": format_bytes(MAX_TOKEN_BYTES),
    "Device plugin config": format_bytes(check_file.MAX_FILE_BYTES),
    "Kubeconfig": format_bytes(kubeconfig.MAX_KUBECONFIG_BYTES),
    "`--objects` file": format_bytes(objects_file.MAX_FILE_BYTES),
    "The same, as YAML": format_bytes(objects_file.MAX_YAML_CHARS),
    "dcgm-exporter response": f"{_DCGM_BYTES}, within {dcgm.TIMEOUT_SECONDS} s",
    "A line of that response": f"{exposition.MAX_LINE_CHARS:,} characters",
    "`/snapshot`": f"{format_bytes(exporter.MAX_SNAPSHOT_BYTES)}, within {exporter.TIMEOUT_SECONDS} s",
    "Prometheus response": f"{format_bytes(prometheus.MAX_ANSWER_BYTES)}, within {TIMEOUT} s",
    "API server response": format_bytes(client.MAX_BODY_BYTES),
    "Watch event": format_bytes(watch.MAX_EVENT_BYTES),
    "NVML reading": f"{Settings().exporter.nvml_deadline} s",
    "Label selector": f"{selector.MAX_SELECTOR_CHARS:,} characters",
    "Nesting in a file": f"{max(yamlsafe.MAX_DEPTH, objects_file.MAX_DEPTH)} levels",
    "YAML aliases": f"{yamlsafe.MAX_ALIASED_VALUES:,} values",
    "Connections to the exporter": f"{server.MAX_CONNECTIONS}",
    "What one connection sends": f"{server.MAX_REQUEST_BYTES / 1024:g} KiB",
}
READERS = {
    "settings": (lambda path: load_settings(path, {}, {}), 1),
    "plugin config": (check_file.check_file, 4),
    "kubeconfig": (kubeconfig.load_config, 16),
    "objects": (objects_file.read_objects, 256),
}
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def test_the_page_states_each_limit():
    assert [what for what, limit in LIMITS.items() if f"| {what} | {limit}" not in PAGE] == []


def complaint(reader, path):
    try:
        return READERS[reader][0](str(path))[0].message
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_is_too_large_too_deep_or_too_aliased_is_refused(reader, tmp_path):
    path, mib = tmp_path / "file", READERS[reader][1]
    with path.open("wb") as file:
        file.truncate(mib * MIB + 1)
    assert f" {mib} MiB" in complaint(reader, path)
    for start in ("a: ", '{"a": '):
        path.write_text(start + "[" * 101 + "]" * 101 + "}")
        assert "nested more than 100 levels" in complaint(reader, path)
        path.write_text(start + "[" * 200_000)  # libyaml may be the first to refuse this one.
        assert re.search("nested more than|maximum nesting depth", complaint(reader, path))
    path.write_text(LAUGHS)
    assert "aliases expand to more than 100,000 values" in complaint(reader, path)


def test_a_long_selector_is_refused_and_a_long_line_is_skipped():
    with pytest.raises(InputError, match="longer than 4096 characters"):
        selector.parse_selector("a" * 4097)
    assert exposition.parse_samples(f'm{{a="{"x" * 65536}"}} 1\nn 2') == ([("n", {}, 2)], 1)


@pytest.mark.parametrize(
    ("feed", "body", "message"),
    [
        ("exporter", itertools.repeat(b" " * MIB), "limit of 8 MiB"),
        ("exporter", b'{"version": 1, "a": ' + b"[" * 200_000 + b"}", "not a gputop exporter's snapshot"),
        ("prometheus", itertools.repeat(b" " * MIB), "more than 2 MiB"),
        ("prometheus", (302, {"Location": "/login"}, itertools.repeat(b" " * MIB)), "more than 2 MiB"),
        ("prometheus", (302, {"Location": "/login"}, b""), "answered 302"),
        ("prometheus", b'{"status": "success", "data": ' + b"[" * 200_000, "not a query result"),
    ],
    ids=[
        "endless snapshot",
        "deep snapshot",
        "endless answer",
        "endless redirect",
        "redirect",
        "deep answer",
    ],
)
async def test_an_answer_that_is_endless_or_deep_is_refused(feed, body, message, monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_ANSWER_BYTES", 2 * MIB)
    with serve(lambda _: body) as mock, pytest.raises(GputopError, match=message):
        await fleet_of(**{feed: (mock.url,) if feed == "exporter" else mock.url})
