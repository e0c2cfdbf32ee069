"""Run Helm on the chart, with no cluster in reach unless one is named."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from tests.lab.tools import tool

ROOT = Path(__file__).parents[2]
CHART = ROOT / "exporter/chart"
MANIFESTS = ROOT / "exporter/manifests"
PRESETS = {path.stem: path for path in sorted(CHART.glob("presets/*.yaml"))}
OPERATOR_KINDS = tuple(
    f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")
)

Json = dict[str, Any]


class HelmError(Exception):
    """Helm exited with an error. The message is its output."""


def helm(*args: object, values: Json | None = None, kubeconfig: str = os.devnull) -> str:
    with TemporaryDirectory(prefix="gputop-helm-") as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": kubeconfig}
        command = [str(tool("helm")), *map(str, args), *(["--values=-"] if values else [])]
        done = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def template(*flags: object, values: Json | None = None, chart: Path = CHART) -> str:
    return helm("template", "gputop", chart, "--namespace=gputop", *flags, values=values)


def render(*flags: object, values: Json | None = None, chart: Path = CHART) -> dict[str, Json]:
    """Return the rendered objects by `Kind/name`, without the release's prefix."""
    return {
        f"{obj['kind']}/{obj['metadata']['name'].removeprefix('gputop-')}": obj
        for obj in yaml.safe_load_all(template(*flags, values=values, chart=chart))
        if obj
    }
