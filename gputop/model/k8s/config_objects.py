"""The objects that set up GPU nodes, such as a ConfigMap, a ClusterPolicy or a MachineSet, kept whole."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import field

from gputop.model.k8s.objects import KubeObject, ManagedFieldsEntry, ObjectMeta

ARGO_MANAGERS = {"argocd-controller", "argocd-application-controller"}
"""The field managers under which Argo CD writes."""


class TimedFieldsEntry(ManagedFieldsEntry, frozen=True):
    """An entry of `metadata.managedFields`, with the time of the manager's last change."""

    time: datetime | None = None


class ConfigMeta(ObjectMeta, frozen=True):
    """An object's `metadata`, with all of its field managers."""

    managed_fields: tuple[TimedFieldsEntry, ...] = ()

    def __post_init__(self) -> None:
        """Drop nothing."""


class ConfigObject(KubeObject, frozen=True):
    """An object that gputop may change. A patch replaces a list, so no field of `spec` is left out."""

    metadata: ConfigMeta = field(default_factory=ConfigMeta)
    kind: str = ""
    api_version: str = ""
    spec: dict[str, Any] = {}
    data: dict[str, str] = {}

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    @property
    def changed_at(self) -> float | None:
        """When it was last written, in Unix seconds of the API server's clock."""
        times = (self.metadata.creation_timestamp, *(entry.time for entry in self.metadata.managed_fields))
        return max((time.timestamp() for time in times if time), default=None)

    def value_at(self, path: Sequence[str]) -> Any:
        """Return the field at a path that starts with `spec` or `data`, or None if it is not set."""
        value: Any = {"spec": self.spec, "data": self.data}
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value
