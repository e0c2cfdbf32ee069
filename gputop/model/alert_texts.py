"""Each alert's summary and command, built from its labels.

Prometheus's `ALERTS` series has no annotations, and the API that has them is missing from many stores and
takes no selector. Tests hold the commands here to those in `alerts/rules`. The summaries leave out the value,
which the series lacks too.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping
from string import Formatter
from typing import NamedTuple

from gputop.model.alerts import Alert
from gputop.model.severity import rank
from gputop.util.text import printable

ALERT_PREFIX = "Gputop"


class _Texts(NamedTuple):
    """Templates over an alert's labels. Of each tuple, the first whose labels the alert has is used."""

    summaries: tuple[str, ...]
    commands: tuple[str, ...]


_GPU = "{node} GPU {gpu}"
_POD = "{namespace}/{pod}"
_WHY_POD = (f"why {_POD}",)
_WHY_NODE = ("why node/{node}",)
_GUARD = ("guard --status",)
_DOCTOR = ("doctor",)
_DOCTOR_NODE = ("doctor {node}",)

_TEXTS = {
    "GpuLost": _Texts((f"{_GPU} is lost: it no longer responds.",), _WHY_NODE),
    "DriverDown": _Texts(("The NVIDIA driver on {node} has stopped responding.",), _DOCTOR_NODE),
    "NodeNotReady": _Texts(("GPU node {node} is not Ready.",), _WHY_NODE),
    "GpusMissing": _Texts(("{node} has fewer GPUs than expected.",), _DOCTOR_NODE),
    "XidHardware": _Texts((f"{_GPU} reported XID {{xid}}, a hardware fault.",), _WHY_NODE),
    "RecoveryNeeded": _Texts((f"The driver asks for {{action}} on {_GPU}.",), _WHY_NODE),
    "XidWarning": _Texts((f"{_GPU} reported XID {{xid}}.",), _WHY_NODE),
    "XidApplication": _Texts((f"A program on {_GPU} caused XID {{xid}}.",), _WHY_NODE),
    "EccUncorrected": _Texts((f"{_GPU} has had new uncorrected ECC errors.",), _WHY_NODE),
    "RowRemapFailed": _Texts((f"{_GPU} has failed to remap bad memory.",), _WHY_NODE),
    "RowRemapPending": _Texts((f"{_GPU} needs a reset to remap bad memory.",), _WHY_NODE),
    "SlicesUnhealthy": _Texts((f"The device plugin reports unhealthy slices on {_GPU}.",), _WHY_NODE),
    "GpuHot": _Texts((f"{_GPU} is too hot.",), _WHY_NODE),
    "GpuThrottled": _Texts((f"{_GPU} is throttled by {{reason}}.",), _WHY_NODE),
    "VramNearlyFull": _Texts(
        (
            f"VRAM of {_GPU} MIG {{mig}} is nearly full.",
            f"VRAM of {_GPU} is nearly full; {_POD} is furthest over its VRAM budget.",
            f"VRAM of {_GPU} is nearly full; the largest excess is {{owner}} memory.",
            f"VRAM of {_GPU} is nearly full.",
        ),
        _WHY_NODE,
    ),
    "VramFilling": _Texts(
        (f"VRAM of {_GPU} is filling; {_POD} grows fastest.", f"VRAM of {_GPU} is filling."),
        (*_WHY_POD, *_WHY_NODE),
    ),
    "PodOverBudget": _Texts((f"{_POD} is over its VRAM budget on {_GPU}.",), _WHY_POD),
    "StarvationSuspected": _Texts(
        (f"{_GPU} is saturated and some pods get little GPU time; {_POD} uses the most.",), _WHY_NODE
    ),
    "UseWithoutSlice": _Texts((f"{_POD} holds no slice and uses {_GPU}.",), _WHY_POD),
    "Oversubscribed": _Texts(("Pods on {node} hold more {resource} than is allocatable.",), _DOCTOR_NODE),
    "IdleHolder": _Texts((f"{_POD} holds a slice of {_GPU} and is idle.",), _WHY_POD),
    "SteeringTaintLeft": _Texts(
        ("A rebalance or a guard that was killed left a taint on {node}.",),
        ("rebalance --cleanup --dry-run",),
    ),
    "EncoderSaturated": _Texts((f"The encoder of {_GPU} is saturated.",), _WHY_NODE),
    "EncoderLatencyHigh": _Texts((f"{_GPU} is slow to encode a frame.",), _WHY_NODE),
    "EncoderSessionCap": _Texts(
        ("{node} is at its limit of NVENC sessions; the next will fail.",), _WHY_NODE
    ),
    "UtilizationLow": _Texts(("The fleet's GPU utilisation is under the target.",), ("status",)),
    "SessionsOverTarget": _Texts((f"{_GPU} has more sessions than the target.",), _DOCTOR_NODE),
    "OomTargetMissed": _Texts(("GPU pods have had more OOM kills than the target.",), ("status",)),
    "SchedulingSlow": _Texts(("GPU pods wait longer for a node than the target.",), ("status",)),
    "PodOomKilled": _Texts((f"{_POD} on {{node}}: container {{container}} was OOM killed.",), _WHY_POD),
    "PodVramKilled": _Texts(
        (f"{_POD} on {{node}}: container {{container}} ran out of VRAM and exited.",), _WHY_POD
    ),
    "PodWaiting": _Texts((f"{_POD} is Pending, waiting for a GPU.",), _WHY_POD),
    "AdmissionFailed": _Texts(("The kubelet of {node} has rejected GPU pods.",), _WHY_NODE),
    "ExporterMissing": _Texts(("{node} is Ready, but no exporter reports on its GPUs.",), _DOCTOR_NODE),
    "ClusterRoleMissing": _Texts(("The cluster exporter is not reporting.",), _DOCTOR),
    "SourceDown": _Texts(
        (
            "The exporter on {node} gets no response from {source}.",
            "The cluster exporter gets no response from {source}.",
        ),
        (*_DOCTOR_NODE, *_DOCTOR),
    ),
    "ProcessListBlind": _Texts(
        ("The exporter on {node} cannot see the processes on its GPUs.",), _DOCTOR_NODE
    ),
    "WorkloadLabelsLost": _Texts(("Job {job} overwrites or drops the names of GPU pods.",), _DOCTOR),
    "DriverChangeStuck": _Texts(("{node} is stuck changing its driver or MIG layout.",), _DOCTOR_NODE),
    "GuardBreakerOpen": _Texts(("The guard's breaker is open: it cordons and evicts nothing.",), _GUARD),
    "GuardAbsent": _Texts(("No guard leads.",), _GUARD),
    "GuardPolicyStuck": _Texts(("The guard's {policy} policy cannot do its work.",), _GUARD),
}
_FALLBACK = _Texts(
    (f"{{alertname}} is firing for {_POD}.", "{alertname} is firing for {node}.", "{alertname} is firing."),
    (*_WHY_POD, *_WHY_NODE, *_DOCTOR),
)
"""For a rule of the user's own or of a newer gputop, and for an alert that has lost a label."""


def _fill(templates: Iterable[str], labels: Mapping[str, str], escape: Callable[[str], str]) -> str:
    for template in templates:
        names = [name for _, name, _, _ in Formatter().parse(template) if name]
        if all(labels.get(name) for name in names):
            return template.format_map({name: escape(labels[name]) for name in names})
    return ""


def shell_word(label: str) -> str:
    """Quote a label's value for a command. No object's name starts with `-`, so it never becomes a flag."""
    return shlex.quote(printable(label).lstrip("-"))


def build_alert(name: str, labels: Mapping[str, str], since: float | None = None) -> Alert:
    """Return the alert with this name and these labels, with its summary and command."""
    texts, values = _TEXTS.get(name.removeprefix(ALERT_PREFIX), _FALLBACK), {**labels, "alertname": name}
    return Alert(
        name=printable(name),
        labels={key: printable(value) for key, value in labels.items()},
        summary=_fill((*texts.summaries, *_FALLBACK.summaries), values, printable),
        command="gputop " + _fill((*texts.commands, *_FALLBACK.commands), values, shell_word),
        since=since,
    )


def worst_first(alerts: Iterable[Alert]) -> tuple[Alert, ...]:
    """Sort alerts by severity, and then by what does not change while they fire."""
    return tuple(
        sorted(
            alerts,
            key=lambda alert: (rank(alert.severity), alert.name, alert.node, sorted(alert.labels.items())),
        )
    )
