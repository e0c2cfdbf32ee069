"""The output formats of `gputop status`: JSON, CSV and tables. Stale readings show as unknown in all."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gputop.cli.output import print_csv, print_json_with_list, print_table, say
from gputop.cli.pod_health import pod_health
from gputop.model.fleet import Fleet, NodeView, PendingPod, load_of
from gputop.model.k8s.crashes import last_exit, restarts
from gputop.model.k8s.objects import Pod
from gputop.model.settings import Thresholds
from gputop.model.snapshot import Gpu
from gputop.render.blocks import DEMO_MARK, past_banner
from gputop.render.notes import gpu_models, node_notes, node_state, other_memory
from gputop.render.pod_rows import PodRow, pod_rows
from gputop.slo.gpu_targets import TITLES, goal_of
from gputop.util.units import DASH, format_ago, format_bytes, format_count, format_duration, gib, percent

STATUS_VERSION = 1

_USAGE_FIELDS = ("utilization_ratio", "memory_used_bytes", "encoder_utilization_ratio", "encoder_sessions")
_CSV = (
    "kind",
    "node",
    "gpu",
    "uuid",
    "mig",
    "model",
    "namespace",
    "pod",
    "state",
    "slices_used",
    "slices_allocatable",
    *_USAGE_FIELDS,
    "memory_total_bytes",
    "memory_budget_bytes",
    "temperature_celsius",
    "power_watts",
    "feed",
    "notes",
)


class StatusPrinter:
    """A printer of the fleet's status. `namespace` limits the pods listed, never what is counted."""

    def __init__(self, fleet: Fleet, namespace: str | None, thresholds: Thresholds) -> None:
        self._fleet = fleet
        self._namespace = namespace
        self._thresholds = thresholds

    def _current_gpus(self, view: NodeView) -> tuple[Gpu, ...]:
        return () if view.stale else view.last_gpus

    def _rows(self, view: NodeView) -> Iterator[PodRow]:
        return pod_rows(
            msgspec.structs.replace(view, snapshot=None) if view.stale else view,
            self._namespace,
            self._fleet.now,
        )

    def _pending(self) -> list[PendingPod]:
        return [pod for pod in self._fleet.pending if self._namespace in (None, pod.namespace)]

    def _notes(self, view: NodeView) -> list[str]:
        stale = [f"stale for {format_duration(self._fleet.age_of(view))}"] if view.stale else []
        return stale + [note.text for note in node_notes(view, self._thresholds, self._fleet.now)]

    def json(self) -> None:
        fleet = self._fleet
        print_json_with_list(
            {
                "version": STATUS_VERSION,
                "context": fleet.context or None,
                "demo": fleet.demo,
                "at": fleet.now,
                "past": fleet.past,
                "feed": fleet.feed,
                "notices": fleet.notices,
                "targets": fleet.targets,
                "pending": self._pending(),
            },
            "nodes",
            map(self._node_json, fleet.nodes),
        )

    def _node_json(self, view: NodeView) -> dict[str, Any]:
        age, replace, rows = self._fleet.age_of(view), msgspec.structs.replace, list(self._rows(view))
        return {
            "name": view.name,
            "ready": view.node.ready if view.node else None,
            "schedulable": view.schedulable,
            "feed": view.feed or None,
            "age_seconds": None if age is None else round(age, 3),
            "stale": view.stale,
            "inventory": view.inventory,
            "slices": view.slices or dict.fromkeys(("capacity", "allocatable", "used", "free")),
            "resources": view.resources,
            "notes": self._notes(view),
            "sources": view.snapshot.sources if view.snapshot and not view.stale else (),
            "gpus": [
                replace(gpu, pods=tuple(row.use for row in rows if row.gpu is gpu))
                for gpu in self._current_gpus(view)
            ],
            "unplaced_pods": [
                {
                    "namespace": row.use.namespace,
                    "name": row.use.name,
                    "uid": row.use.uid,
                    "slice_count": row.use.slice_count,
                    "memory_budget_bytes": row.use.memory_budget_bytes,
                    "notes": [note.text for note in row.notes],
                }
                for row in rows
                if row.gpu is None
            ],
            "pods": pod_health(rows),
        }

    def csv(self) -> None:
        """Print a row for each node, GPU and pod. No row repeats a value, so each kind can be summed."""
        rows = (
            row | {"node": view.name, "feed": view.feed}
            for view in self._fleet.nodes
            for row in self._csv_rows(view)
        )
        print_csv(_CSV, ([row.get(column) for column in _CSV] for row in rows))

    def _csv_rows(self, view: NodeView) -> Iterator[dict[str, object]]:
        slices = view.slices
        yield {
            "kind": "node",
            "state": node_state(view) if view.node else None,
            "slices_used": slices.used if slices else None,
            "slices_allocatable": slices.allocatable if slices else None,
            "notes": "; ".join(self._notes(view)),
        }
        for gpu in self._current_gpus(view):
            fields = (
                *_USAGE_FIELDS,
                "uuid",
                "model",
                "memory_total_bytes",
                "temperature_celsius",
                "power_watts",
            )
            yield {"kind": "gpu", "gpu": gpu.index, **{name: getattr(gpu, name) for name in fields}}
        for row in self._rows(view):
            yield {
                "kind": "pod",
                **({"gpu": row.gpu.index, "uuid": row.gpu.uuid} if row.gpu else {}),
                "pod": row.use.name,
                "slices_used": row.use.slice_count,
                "notes": "; ".join(note.text for note in row.notes),
                **{
                    name: getattr(row.use, name)
                    for name in (*_USAGE_FIELDS, "namespace", "mig", "state", "memory_budget_bytes")
                },
            }

    def table(self, *, wide: bool) -> None:
        fleet = self._fleet
        if fleet.past:
            say(past_banner(fleet.now, fleet.past))
        say("  ".join(filter(None, (DEMO_MARK if fleet.demo else fleet.context, fleet.feed))) + "\n")
        print_table(
            ("TARGET", "STATE", "VALUE", "GOAL", "DETAIL"),
            (
                (
                    TITLES.get(verdict.name, verdict.name),
                    verdict.state,
                    verdict.summary or DASH,
                    goal_of(verdict),
                    verdict.detail,
                )
                for verdict in fleet.targets
            ),
        )
        say()
        header = ("NODE", "STATE", "GPUS", "SLICES", "GPU", "VRAM", "ENC", "NVENC", "TEMP", "NOTE")
        print_table(header, map(self._node_cells, fleet.nodes))
        if wide:
            self._gpu_table()
        if rows := [row for view in fleet.nodes for row in self._rows(view)]:
            say()
            usage = ("POD", "NODE", "GPU#", "SLICE", "GPU", "VRAM", "BUDGET", "ENC", "FPS")
            exits = ("RESTARTS", "LAST EXIT") if wide else ()
            print_table((*usage, *exits, "NOTE"), (_pod_cells(row, fleet.now, wide=wide) for row in rows))
        if pending := self._pending():
            say()
            print_table(
                ("PENDING POD", "FOR", "REASON"),
                ((pod.key, format_duration(pod.waiting_seconds), pod.reason) for pod in pending),
            )

    def _node_cells(self, view: NodeView) -> tuple[str, ...]:
        load, slices = load_of(self._current_gpus(view)), view.slices
        return (
            view.name,
            node_state(view),
            gpu_models(view),
            f"{format_count(slices.used)}/{slices.allocatable}" if slices else DASH,
            percent(load.utilization_ratio),
            DASH
            if load.memory_used_bytes is None
            else f"{gib(load.memory_used_bytes)}/{gib(load.memory_usable_bytes)} GiB",
            percent(load.encoder_utilization_ratio),
            format_count(load.encoder_sessions),
            format_count(load.temperature_celsius, "°C"),
            "; ".join(self._notes(view)),
        )

    def _gpu_table(self) -> None:
        say()
        print_table(
            (
                "NODE",
                "GPU#",
                "UUID",
                "MODEL",
                "SHARING",
                "SESSIONS",
                "GPU",
                "ENGINE",
                "VRAM",
                "ENC",
                "POWER",
                "NOT IN PODS",
            ),
            (
                (
                    view.name,
                    gpu.title,
                    gpu.uuid,
                    gpu.model or DASH,
                    gpu.sharing,
                    format_count(gpu.sessions),
                    percent(gpu.utilization_ratio),
                    percent(gpu.engine_activity_ratio),
                    format_bytes(gpu.memory_used_bytes),
                    percent(gpu.encoder_utilization_ratio),
                    format_count(gpu.power_watts, " W"),
                    other_memory(gpu),
                )
                for view in self._fleet.nodes
                for gpu in self._current_gpus(view)
            ),
        )


def _exit_cells(pod: Pod | None, now: float) -> tuple[str, str]:
    last = last_exit(pod) if pod else None
    when = f", {format_ago(last.at, now)}" if last and last.at else ""
    return format_count(restarts(pod) if pod else None), last.reason + when if last else DASH


def _pod_cells(row: PodRow, now: float, *, wide: bool) -> tuple[str, ...]:
    use = row.use
    return (
        use.key,
        row.view.name,
        row.gpu_label,
        row.slices,
        percent(use.utilization_ratio),
        format_bytes(use.memory_used_bytes),
        format_bytes(use.memory_budget_bytes),
        percent(use.encoder_utilization_ratio),
        format_count(use.encoder_fps),
        *(_exit_cells(row.pod, now) if wide else ()),
        "; ".join(note.text for note in row.notes),
    )
