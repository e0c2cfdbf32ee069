"""gputop's alerts that are firing."""

from gputop.model.base import Record
from gputop.model.severity import Severity


class Alert(Record, frozen=True, kw_only=True):
    """One firing alert."""

    name: str
    labels: dict[str, str] = {}
    summary: str = ""
    command: str = ""
    """The gputop command to start with, without the flags that select the cluster."""
    since: float | None = None
    """When it began, in Unix seconds."""

    @property
    def severity(self) -> Severity:
        """The `severity` label on gputop's scale. A value that is not known counts as a warning."""
        known = {"critical": Severity.ERROR, "info": Severity.INFO, "none": Severity.INFO}
        return known.get(self.labels.get("severity", ""), Severity.WARNING)

    @property
    def node(self) -> str:
        """The node that it is about, or an empty string."""
        return self.labels.get("node", "")

    @property
    def pod(self) -> str:
        """The `namespace/name` of the pod that it is about, or an empty string."""
        namespace, name = self.labels.get("namespace"), self.labels.get("pod")
        return f"{namespace}/{name}" if namespace and name else ""

    @property
    def subject(self) -> str:
        """The pod, the GPU, the node or the namespace that it is about."""
        gpu = f" GPU {self.labels['gpu']}" if self.node and "gpu" in self.labels else ""
        return self.pod or self.node + gpu or self.labels.get("namespace") or "the cluster"
