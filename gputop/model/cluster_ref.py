"""Which cluster a printed command is for, so that a copy of it acts on that cluster and as that user."""

import re
import shlex
from typing import NamedTuple

_TOOLS = "(gputop|kubectl|oc|helm)(?= )"
_AT_START_OF_COMMAND = re.compile(rf"(?:^|(?<=; )|(?<=\$\()){_TOOLS}")
_IN_BACKTICKS = re.compile(rf"(?<=`){_TOOLS}(?! --demo| bundle)")
_PAST_COMMAND = re.compile(r" (status|why|events|incident)\b[^`;]*")
_ALWAYS_PAST = ("events", "incident")
_HELM_FLAGS = {"--context": "--kube-context", "--as": "--kube-as-user"}


class ClusterRef(NamedTuple):
    """The flags that select a cluster and a user. Every command that gputop prints goes through one."""

    kubeconfig: str | None = None
    context: str | None = None
    demo: bool = False
    as_user: str | None = None
    objects: str | None = None
    """The `--objects` file that is read in place of a cluster."""
    past_flags: tuple[tuple[str, str], ...] = ()
    """The flags that select a recording or a Prometheus. They go on a command that looks at the past."""
    at: str = ""
    """The past time that is being looked at."""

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
        flags = self._flags(tool[1])
        if tool[1] == "gputop" and (past := _PAST_COMMAND.match(tool.string, tool.end())):
            has_time = "--at" in past[0].split()
            is_replay = any(flag == "--replay" for flag, _ in self.past_flags)
            flags += self.past_flags if has_time or self.at or is_replay or past[1] in _ALWAYS_PAST else ()
            flags += [("--at", self.at)] if self.at and not has_time else ()
        return shlex.join([tool[1], *(word for pair in flags for word in pair if word)])

    def _flags(self, tool: str) -> list[tuple[str, str]]:
        if self.demo:
            return [("--demo", "")] if tool == "gputop" else []
        values = {"--kubeconfig": self.kubeconfig, "--context": self.context, "--as": self.as_user}
        spelling = _HELM_FLAGS if tool == "helm" else {}
        return [(spelling.get(flag, flag), value) for flag, value in values.items() if value]
