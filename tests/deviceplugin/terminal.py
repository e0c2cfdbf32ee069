"""Someone who types in what gputop prints, with the real helm and kubectl, against the lab's API server."""

import re
import shlex
import shutil

import yaml

from tests.advice.objects import GPU, answer, invoke, node
from tests.cases import CASES
from tests.lab.shell import Shell

CHART = CASES.parent / "plugin-chart"


class Terminal(Shell):
    def __init__(self, server, folder, chart=CHART):
        super().__init__(folder, server.kubeconfig)
        self.server = server
        self.flags = "--kubeconfig", server.kubeconfig
        # Helm takes `nvdp/nvidia-device-plugin` for a folder if there is one, so no repository is needed.
        shutil.copytree(chart, folder / "nvdp/nvidia-device-plugin")

    def install(self, **values):
        (self.folder / "values.yaml").write_text(yaml.safe_dump(values))
        self.server.add_namespace("nvdp")
        self.run("helm install nvdp nvdp/nvidia-device-plugin -n nvdp -f values.yaml")

    def follow_advice(self, *flags):
        """Carry out the steps of `advise -o yaml`, and return their commands."""
        text = invoke("advise", "-o", "yaml", *self.flags, *flags).stdout
        (self.folder / "gpu-sharing.yaml").write_text(text)
        commands = [line[1:].strip() for line in text.splitlines() if line.startswith("#      ")]
        for command in commands:
            program, *words = shlex.split(command, comments=True)
            if "wait" in words or words[-1] == "doctor":
                self._advertise()
            if program == "gputop" and words[-1] != "doctor":
                done = invoke(*words, "--yes")
                assert done.exit_code == 0, f"{command}: {done.output}"
            elif program not in ("gputop", "sleep"):
                self.run(command)
        return [re.sub(r" --(kubeconfig|(kube-)?context) \S+", "", command) for command in commands]

    def replicas(self):
        """The replicas that each node's profile has, as the cluster's objects now say."""
        return {counts["node"]: counts["by_config"] for counts in answer("doctor", *self.flags)["nodes"]}

    def findings(self, *checks):
        found = answer("doctor", *self.flags)["findings"]
        return [finding for finding in found if finding["check"] in checks and not finding["skipped"]]

    def _advertise(self):
        """No plugin runs here, so this gives each node the capacity and the labels that one would."""
        for name, replicas in self.replicas().items():
            path, wanted = f"/api/v1/nodes/{name}", node(name, replicas)
            self.server.request("PATCH", path, {"metadata": {"labels": {f"{GPU}.replicas": str(replicas)}}})
            self.server.request("PATCH", f"{path}/status", {"status": wanted["status"]})
