"""Pieces of PromQL that the dashboards share.

Each takes the `max` by the labels that identify a GPU or a pod before any sum, so that a fleet which is
scraped twice counts once. None needs the recording rules.
"""

from gputop.model.metrics import METRICS, PREFIX

GPU = "node, gpu"
"""The labels that identify a physical GPU."""
POD = "namespace, pod, node, gpu"
GPU_LEGEND = "{{node}} GPU {{gpu}}"
POD_LEGEND = "{{namespace}}/{{pod}} on {{node}} GPU {{gpu}}"


def series(name: str, *matchers: str) -> str:
    """Return a selector for a metric, filtered by each dashboard variable for which it has a label."""
    labels = METRICS[PREFIX + name.removesuffix("_bucket")].labels
    scope = [f'{label}=~"${label}"' for label in ("node", "namespace") if label in labels]
    selector = ", ".join(['cluster="$cluster"', *scope, *matchers])
    return f"{PREFIX}{name}{{{selector}}}"


def by(labels: str, name: str, *matchers: str) -> str:
    """Return a metric with one series for each combination of `labels`."""
    return f"max by ({labels}) ({series(name, *matchers)})"


def per_gpu(name: str, *matchers: str) -> str:
    """Return a metric with one series for each physical GPU."""
    return by(GPU, name, *matchers)


def pod(name: str, *matchers: str) -> str:
    """Return a metric with one series for each pod and GPU, summed over the pod's MIG instances."""
    return f"sum by ({POD}) ({by(POD + ', mig', name, *matchers)})"


def threshold(name: str, bound: str = "max") -> str:
    """Return each GPU's threshold, as its exporter reports it."""
    return per_gpu("gpu_threshold", f'name="{name}"', f'bound="{bound}"')


def node_slices(kind: str) -> str:
    """Return the `requested` or `allocatable` slices of each node and resource."""
    return by("node, resource", f"node_slices_{kind}")


def hours(labels: str, name: str, *matchers: str) -> str:
    """Return the increase of a pod's counter of seconds over the dashboard's time range, in hours."""
    increase = f"max by ({POD}, mig, state) (increase({series(name, *matchers)}[$__range]))"
    return f"sum by ({labels}) ({increase}) / 3600"


USABLE = (
    f"({per_gpu('gpu_memory_total_bytes')} - {per_gpu('gpu_memory_reserved_bytes')} "
    f"or {per_gpu('gpu_memory_total_bytes')})"
)
FILL = f"{per_gpu('gpu_memory_used_bytes')} / {USABLE}"
IDLE = f"({pod('pod_gpu_idle')} > 0)"
