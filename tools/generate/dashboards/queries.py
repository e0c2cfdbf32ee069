"""Pieces of PromQL that the dashboards share.

Each takes the `max` over the labels that name a card or a pod before any sum, so that a fleet which is
scraped twice counts once. None needs the recording rules.
"""

from gputop.model.metrics import METRICS, PREFIX

CARD = "node, gpu"
POD = "namespace, pod, node, gpu"
CARD_LEGEND = "{{node}} GPU {{gpu}}"
POD_LEGEND = "{{namespace}}/{{pod}} on {{node}} GPU {{gpu}}"


def series(name: str, *matchers: str) -> str:
    """A metric, narrowed by each of the dashboard's variables that it has a label for."""
    labels = METRICS[PREFIX + name.removesuffix("_bucket")].labels
    scope = [f'{label}=~"${label}"' for label in ("node", "namespace") if label in labels]
    selector = ", ".join(['cluster="$cluster"', *scope, *matchers])
    return f"{PREFIX}{name}{{{selector}}}"


def by(labels: str, name: str, *matchers: str) -> str:
    return f"max by ({labels}) ({series(name, *matchers)})"


def card(name: str, *matchers: str) -> str:
    return by(CARD, name, *matchers)


def pod(name: str, *matchers: str) -> str:
    """Summed over MIG instances, of which a pod may hold several on one card."""
    return f"sum by ({POD}) ({by(POD + ', mig', name, *matchers)})"


def threshold(name: str, bound: str = "max") -> str:
    return card("gpu_threshold", f'name="{name}"', f'bound="{bound}"')


def node_slices(kind: str) -> str:
    return by("node, resource", f"node_slices_{kind}")


def hours(labels: str, name: str, *matchers: str) -> str:
    """A pod's counter of seconds, as hours over the dashboard's time range."""
    gained = f"max by ({POD}, mig, state) (increase({series(name, *matchers)}[$__range]))"
    return f"sum by ({labels}) ({gained}) / 3600"


USABLE = (
    f"({card('gpu_memory_total_bytes')} - {card('gpu_memory_reserved_bytes')} "
    f"or {card('gpu_memory_total_bytes')})"
)
FILL = f"{card('gpu_memory_used_bytes')} / {USABLE}"
IDLE = f"({pod('pod_gpu_idle')} > 0)"
