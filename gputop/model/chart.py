"""How the objects of gputop's own Helm chart are recognised in a cluster."""

from gputop.model.k8s.objects import KubeObject

DEFAULT_NAMESPACE = "gputop"
DEFAULT_RELEASE = "gputop"
CHART_LABEL = "app.kubernetes.io/name", "gputop-exporter"
"""The key and the value of the label that every object of the chart has."""
RELEASE_LABEL = "app.kubernetes.io/instance"


def is_from_chart(obj: KubeObject) -> bool:
    return CHART_LABEL in obj.metadata.labels.items()


def release_selector(release: str) -> str:
    """Return the label selector for the objects of one release."""
    return f"{'='.join(CHART_LABEL)},{RELEASE_LABEL}={release}"
