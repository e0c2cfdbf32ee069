"""A user's shell: gputop, kubectl and Helm on its PATH, the test's kubeconfig, and no clone in reach."""

import os
import subprocess

from tests.lab.exporter import BIN
from tests.lab.tools import tool


class Shell:
    def __init__(self, folder, kubeconfig, gputop=BIN / "gputop"):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        for name, program in {"kubectl": tool("kubectl"), "helm": tool("helm"), "gputop": gputop}.items():
            (self.bin / name).symlink_to(program)
        self.env = {
            "PATH": f"{self.bin}:{os.defpath}",
            "HOME": str(folder),
            "KUBE_EDITOR": "true",
            "KUBECONFIG": str(kubeconfig),
        }

    def run(self, line, *, check=True):
        """Return the line's output once it has succeeded. Without `check`, return the finished process."""
        assert line
        done = subprocess.run(
            ["sh", "-ec", line],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), (line, done.stdout, done.stderr)
        return done.stdout if check else done
