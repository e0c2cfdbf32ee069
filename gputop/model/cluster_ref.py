"""Which cluster a printed command is for, so that a copy of it acts on that cluster and as that user."""

import re
import shlex
from typing import NamedTuple

_TOOLS = "(gputop|kubectl|oc|helm)(?= )"
_AT_START_OF_COMMAND = re.compile(rf"(?:^|(?<=; )|(?<=\$\()){_TOOLS}")
_IN_BACKTICKS = re.compile(rf"(?<=`){_TOOLS}(?! --demo| bundle)")
_HELM_FLAGS = {"--context": "--kube-context", "--as": "--kube-as-user"}


class ClusterRef(NamedTuple):
    """The flags that select a cluster and a user. Every command that gputop prints goes through one."""

    kubeconfig: str | None = None
    context: str | None = None
    demo: bool = False
    as_user: str | None = None
    objects: str | None = None
    """The `--objects` file that is read in place of a cluster."""

    def join(self, tool: str, *arguments: str) -> str:
        """Build a shell command that acts on the same cluster, or on the same `--objects` file."""
        flags = [f"{flag}={value}" if value else flag for flag, value in self._flags(tool)]
        if self.objects and tool == "gputop":
            flags.append(f"--objects={self.objects}")
        return shlex.join([tool, *arguments, *flags])

    def command(self, text: str) -> str:
        """Add the flags to each command in a line of shell, such as a suggested fix.

        `--objects` is left out: a fix is for the cluster that the file was saved from.
        """
        return _AT_START_OF_COMMAND.sub(self._with_flags, text)

    def prose(self, text: str) -> str:
        """Add the flags to each command that a sentence quotes in backticks."""
        return _IN_BACKTICKS.sub(self._with_flags, text)

    def _with_flags(self, tool: re.Match[str]) -> str:
        return shlex.join([tool[1], *(word for pair in self._flags(tool[1]) for word in pair if word)])

    def _flags(self, tool: str) -> list[tuple[str, str]]:
        if self.demo:
            return [("--demo", "")] if tool == "gputop" else []
        values = {"--kubeconfig": self.kubeconfig, "--context": self.context, "--as": self.as_user}
        spelling = _HELM_FLAGS if tool == "helm" else {}
        return [(spelling.get(flag, flag), value) for flag, value in values.items() if value]
