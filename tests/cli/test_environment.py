"""The commands under locales and variables that CI jobs and containers have."""

import json
import os
import subprocess

import pytest

from tests.advice.objects import node
from tests.lab.exporter import BIN

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def run(*words, **env):
    return subprocess.run([BIN / words[0], *words[1:]], env=os.environ | env, capture_output=True)


@pytest.mark.parametrize(
    ("output", "env", "name"),
    [
        ("csv", ASCII, "nœud-é".encode()),
        ("table", ASCII, "nœud-é".encode()),
        ("csv", {"PYTHONIOENCODING": "latin-1"}, b"n\\u0153ud-\xe9"),
        ("table", {"PYTHONIOENCODING": "latin-1"}, b"n\\u0153ud-\xe9"),
    ],
)
def test_a_name_that_the_locale_cannot_hold_is_still_printed(tmp_path, output, env, name):
    (tmp_path / "objects.json").write_text(json.dumps(node("nœud-é")))
    done = run("gputop", "status", "-o", output, "--objects", tmp_path / "objects.json", **env)
    assert (done.returncode, name in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("command", [("gputop", "--demo", "status"), ("gputop-exporter", "--demo", "--once")])
def test_an_unknown_variable_warns_once_and_stops_nothing(command):
    done = run(*command, GPUTOP_VERSION="1.0")
    assert (done.returncode, done.stderr.count(b"Unknown setting GPUTOP_VERSION is ignored.")) == (0, 1)
