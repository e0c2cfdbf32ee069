"""Render the plain manifests in exporter/manifests from the Helm chart."""

from pathlib import Path

import yaml

from tests.chart.helm import MANIFESTS, OPERATOR_KINDS, render, template


def _tidy(text: str) -> str:
    """Helm's versions differ in their blank lines."""
    return "".join(
        f"{line}\n" for line in text.splitlines() if line.strip() and not line.startswith("# Source")
    )


def files() -> dict[Path, str]:
    parts = ("settings", "rbac", "people", "node", "cluster")
    exporters = [f"--show-only=templates/{part}.yaml" for part in parts]
    namespace = {"name": "gputop", "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}
    first = yaml.safe_dump({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})
    patching = render("--set=node.mode=patch")
    texts = {
        "gputop.yaml": first + template(*exporters),
        "gputop-with-dcgm.yaml": first + template(*exporters, "--set=node.mode=sidecar"),
        "podmonitors.yaml": template(*OPERATOR_KINDS, "--show-only=templates/monitors.yaml"),
        "sidecar-patch.yaml": patching["ConfigMap/sidecar"]["data"]["patch"],
        "scrape-config.yaml": patching["ConfigMap/scrape-config"]["data"]["config"],
    }
    head = "# Made by `make generate` from exporter/chart. docs/install.md says how to use it.\n"
    return {MANIFESTS / name: head + _tidy(text) for name, text in texts.items()}
