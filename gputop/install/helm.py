"""Run Helm against the cluster that gputop itself is connected to, and as the same user."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

from gputop.install.bundle import write_chart
from gputop.install.values import Values
from gputop.model.cluster_ref import ClusterRef
from gputop.util.errors import GputopError, cause_of
from gputop.util.yamlsafe import load_documents

_NO_HELM = (
    "Helm is not on the PATH. Install version 3.13 or later (https://helm.sh/docs/intro/install/), and run "
    "this again. Without Helm, `gputop bundle DIR` writes plain manifests, and -o yaml prints the values for "
    "Argo CD or Flux."
)
_MAX_ERROR_CHARS = 2000


class HelmError(GputopError):
    """Helm is missing or has failed. The message has its own words."""


class Release(NamedTuple):
    """The latest revision of a Helm release."""

    chart: str
    """Its name and version, such as `gputop-0.1.0`."""
    app_version: str
    status: str
    revision: int
    values: Values
    """Those that were given, without the chart's defaults."""

    @property
    def is_gputop(self) -> bool:
        """False for another chart, also if gputop's is one of its dependencies."""
        return bool(re.match(r"gputop-\d", self.chart))


class Helm:
    """The `helm` program, aimed at one release. `folder` is for temporary files."""

    def __init__(self, ref: ClusterRef, release: str, namespace: str, folder: Path) -> None:
        self._ref = ref
        self._release = release
        self._namespace = namespace
        self._folder = folder
        self._process: subprocess.Popen[str] | None = None

    @staticmethod
    def is_present() -> bool:
        return shutil.which("helm") is not None

    def release(self) -> Release | None:
        """Return the release, or None if there is none."""
        try:
            history = self._json("history", self._release, "--max=1")
        except HelmError as error:
            if "release: not found" in str(error):
                return None
            raise
        last = history[-1]
        values = self._json("get", "values", self._release) or {}
        return Release(last["chart"], last["app_version"], last["status"], last["revision"], values)

    def effective_values(self) -> Values:
        """Return the release's values with the defaults of the chart that it was installed from."""
        values: Values = self._json("get", "values", self._release, "--all") or {}
        return values

    def with_assignments(self, values: Values, assignments: Sequence[str]) -> Values:
        """Apply `--set` flags to the values. Helm does it, by way of a chart that prints its values."""
        chart = self._folder / "echo"
        (chart / "templates").mkdir(parents=True, exist_ok=True)
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 0.0.0}")
        (chart / "templates/values.yaml").write_text('{{ toJson (dict "values" .Values) }}')
        flags = (self._values_flag(values), *(f"--set={each}" for each in assignments))
        printed = self._run("template", str(chart), *flags)
        result: Values = json.loads(printed[printed.index("{") :])["values"]
        return result

    def render(self, values: Values, api_versions: Sequence[str]) -> list[object]:
        """Return the chart's objects without asking the cluster. Wrong values are an error."""
        flags = (f"--api-versions={version}" for version in api_versions)
        printed = self._run("template", self._release, self._chart, self._values_flag(values), *flags)
        return load_documents(printed, "Helm's output")

    def upgrade(self, values: Values, *, dry_run: bool) -> tuple[int, str]:
        """Install or upgrade with exactly these values. Return the new revision and the chart's notes."""
        flags = ["--install", "--reset-values", *(["--dry-run=server"] if dry_run else [])]
        if not self._run("version", "--short").startswith("v3."):
            # Helm 4's server-side apply would stop for good at a field that someone has changed with kubectl.
            flags.append("--server-side=false")
        done = self._json("upgrade", self._release, self._chart, self._values_flag(values), *flags)
        return done["version"], done["info"].get("notes", "").strip()

    def uninstall(self, *, keep_history: bool) -> None:
        self._run("uninstall", self._release, f"--keep-history={str(keep_history).lower()}")

    def interrupt(self) -> None:
        """Ask a running Helm to stop, from another thread. It then marks the release as failed."""
        if self._process is not None:
            self._process.terminate()

    @cached_property
    def _chart(self) -> str:
        return str(write_chart(self._folder / "chart"))

    def _values_flag(self, values: Values) -> str:
        file = self._folder / "values.json"
        file.write_text(json.dumps(values, ensure_ascii=False), encoding="utf-8")
        return f"--values={file}"

    def _json(self, *arguments: str) -> Any:
        printed = self._run(*arguments, "--output=json")
        try:
            return json.loads(printed)
        except ValueError as error:
            raise HelmError(f"The output of helm {arguments[0]} is not JSON: {cause_of(error)}.") from None

    def _run(self, *arguments: str) -> str:
        if not self.is_present():
            raise HelmError(_NO_HELM)
        command = shlex.split(self._ref.join("helm", *arguments, f"--namespace={self._namespace}"))
        # Variables such as HELM_KUBEAPISERVER would send Helm to another cluster than the one examined.
        env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
        try:
            self._process = process = subprocess.Popen(
                command, env=env, stdout=PIPE, stderr=PIPE, encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise HelmError(f"Cannot run {shutil.which('helm')}: {error.strerror}.") from None
        printed, complaint = process.communicate()
        if process.returncode:
            said = complaint.rpartition("Error: ")[2].strip()[:_MAX_ERROR_CHARS]
            raise HelmError(f"helm {arguments[0]} failed: {said or f'exit status {process.returncode}'}")
        return printed
