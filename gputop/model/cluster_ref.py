"""A command that is copied from an answer must act on the cluster that the answer is of."""

import re
from collections.abc import Iterator
from shlex import join
from typing import NamedTuple

_TOOL = re.compile(r"(?:^|(?<=; ))(gputop|kubectl|oc|helm)(?= )")


class ClusterRef(NamedTuple):
    kubeconfig: str | None = None
    context: str | None = None
    demo: bool = False

    def command(self, text: str) -> str:
        return _TOOL.sub(lambda tool: join([tool[1], *self._flags(tool[1])]), text)

    def _flags(self, tool: str) -> Iterator[str]:
        if self.demo:
            yield from ["--demo"] if tool == "gputop" else []
            return
        if self.kubeconfig:
            yield from ("--kubeconfig", self.kubeconfig)
        if self.context:
            yield from ("--kube-context" if tool == "helm" else "--context", self.context)
