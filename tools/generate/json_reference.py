"""Generate docs/json.md from the structs that the commands print, and their docstrings."""

import ast
import re
from collections.abc import Iterator
from inspect import getsource
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import inspect

from gputop.actions.json_report import ActionReport
from gputop.advice.capacity.answer import CapacityAdvice
from gputop.advice.doctor.run import DoctorReport
from gputop.advice.events import EventList
from gputop.advice.incident.build import Incident
from gputop.advice.report.build import Report
from gputop.advice.report.totals import ReportRow
from gputop.advice.why.answer import Explanation
from gputop.cli.pod_health import PodHealth
from gputop.cli.status_formats import _CSV
from gputop.model import metrics
from gputop.model.fleet import PastSource, PendingPod
from gputop.model.guard import GuardDecision, GuardStatus
from gputop.model.inventory import Inventory, SliceCount
from gputop.model.readings import MigInstance
from gputop.model.severity import Severity
from gputop.model.snapshot import ClusterSnapshot, Gpu, NodeSnapshot, PodUse, SliceUse
from gputop.pools.current import PoolList

PAGE = Path(__file__).parents[2] / "docs/json.md"

_HEAD = """\
# JSON and CSV fields

<!-- Made by `make generate` from tools/generate/json_reference.py and the structs that it names. -->

Every output has `version`, which is 1, and `demo`, which is true for simulated data. An unknown value is `null`, never 0.
A name ends in its unit: `_bytes`, `_seconds`, or `_ratio` from 0 to 1. Commands in JSON have no cluster flags, so add your own.
[Compatibility](compatibility.md) says what later releases keep. The [glossary](glossary.md) explains slices, sessions and cards.

| Output | Top-level object |
|---|---|
| `gputop status -o json` | [Status](#status) |
| `gputop doctor -o json` | [DoctorReport](#doctorreport) |
| `gputop why -o json` | [Explanation](#explanation) |
| `gputop advise -o json` | [CapacityAdvice](#capacityadvice) |
| `gputop report -o json` | [Report](#report) |
| `gputop events -o json` | [EventList](#eventlist) |
| `gputop incident -o json` | [Incident](#incident) |
| `gputop pools -o json` | [PoolList](#poollist) |
| `-o json` of every [action](actions.md), and of `apply` and `roll` | [ActionReport](#actionreport) |
| `gputop guard -o json`, one on each line | [GuardDecision](#guarddecision) |
| `gputop guard --status -o json` | [GuardStatus](#guardstatus) |
| `/snapshot` of a node exporter | [NodeSnapshot](#nodesnapshot) |
| `/snapshot` of the cluster exporter | [ClusterSnapshot](#clustersnapshot) |

## CSV

An unknown value is an empty cell. The columns mean the same as the JSON fields.

`gputop status -o csv` has a row for each node, GPU and pod, and `kind` tells which. Its columns are {status_columns}.

`gputop report -o csv` starts with the group that `--by` names. Then come {report_columns}.

## Status

| Field | Type | Meaning |
|---|---|---|
| `version` | integer | |
| `context` | string or null | The kubeconfig context |
| `demo` | boolean | |
| `at` | number | The time that is shown, in Unix seconds |
| `past` | {past_sources} | Where a past time was read from; `null` for the present |
| `feed` | string | The feeds in use, and how many nodes they cover |
| `notices` | list of string | What is missing or wrong in the feeds |
| `targets` | list of [Verdict](#verdict) | |
| `pending` | list of [PendingPod](#pendingpod) | |
| `nodes` | list of [StatusNode](#statusnode) | |

## StatusNode

| Field | Type | Meaning |
|---|---|---|
| `name` | string | |
| `ready` | boolean or null | |
| `schedulable` | boolean or null | False for a cordoned node |
| `feed` | string or null | The feed that read this node |
| `age_seconds` | number or null | The age of its last reading |
| `stale` | boolean | The reading is too old, so `gpus` and `sources` are empty |
| `inventory` | [Inventory](#inventory) | |
| `slices` | [SliceCount](#slicecount) | All GPU resources together |
| `resources` | map of [SliceCount](#slicecount) | By resource name |
| `notes` | list of string | |
| `sources` | list of [SourceState](#sourcestate) | |
| `gpus` | list of [Gpu](#gpu) | |
| `unplaced_pods` | list of object | Pods that no reading places on a GPU: `namespace`, `name`, `uid`, `slice_count`, `memory_budget_bytes`, `notes` |
| `pods` | list of [PodHealth](#podhealth) | Each GPU pod once, with its restarts and its last exit |
"""
_ROOTS = (
    *(PendingPod, PodHealth, Inventory, SliceCount, NodeSnapshot, ClusterSnapshot),
    *(DoctorReport, Explanation, CapacityAdvice, Report, EventList, Incident, PoolList, ActionReport),
    *(GuardDecision, GuardStatus),
)
_SCALARS = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
}
_METRIC_LABELS: dict[type, tuple[str, ...]] = {
    Gpu: metrics.GPU_LABELS,
    MigInstance: metrics.MIG_LABELS,
    PodUse: metrics.POD_LABELS,
    SliceUse: metrics.SLICE_LABELS,
}


def _quoted(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _type_name(kind: inspect.Type) -> str:
    match kind:
        case inspect.StructType(cls=cls):
            return f"[{cls.__name__}](#{cls.__name__.lower()})"
        case inspect.UnionType(types=types):
            return " or ".join(map(_type_name, types))
        case inspect.CollectionType(item_type=item) | inspect.TupleType(item_types=[item, *_]):
            return f"list of {_type_name(item)}"
        case inspect.DictType(value_type=value):
            return "object" if isinstance(value, inspect.AnyType) else f"map of {_type_name(value)}"
        case inspect.LiteralType(values=values):
            return _quoted(values)
        case inspect.EnumType(cls=cls):
            return _quoted((Severity.ERROR, Severity.WARNING, Severity.INFO) if cls is Severity else cls)
    return _SCALARS[type(kind)]


def _structs_in(kind: inspect.Type) -> Iterator[inspect.StructType]:
    match kind:
        case inspect.StructType(fields=fields):
            yield kind
            for field in fields:
                yield from _structs_in(field.type)
        case inspect.UnionType(types=types):
            for each in types:
                yield from _structs_in(each)
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            yield from _structs_in(inner)


def _for_users(docstring: str) -> str:
    return re.sub(r"\bNone\b", "`null`", " ".join(docstring.split())).replace("|", r"\|")


def _meanings(cls: type) -> dict[str, str]:
    """Each field's docstring, or else the help text of the metric that exports the field."""
    labels = _METRIC_LABELS.get(cls)
    meanings = {metric.field: metric.help for metric in metrics.fields_with(labels)} if labels else {}
    meanings = {name: text for name, text in meanings.items() if not re.match(r"[01] ", text)}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("gputop"):
            continue
        (definition,) = ast.parse(getsource(base)).body
        for statement, following in pairwise(getattr(definition, "body", ())):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    meanings[name] = text
    return meanings


def _section(struct: inspect.StructType) -> str:
    meanings = _meanings(struct.cls)
    summary = _for_users((struct.cls.__doc__ or "").partition("\n")[0])
    rows = "".join(
        f"| `{field.encode_name}` | {_type_name(field.type)} | {_for_users(meanings.get(field.name, ''))} |\n"
        for field in struct.fields
    )
    return f"\n## {struct.cls.__name__}\n\n{summary}\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}"


def files() -> dict[Path, str]:
    structs = {struct.cls: struct for root in _ROOTS for struct in _structs_in(inspect.type_info(root))}
    head = _HEAD.format(
        past_sources=_type_name(inspect.type_info(PastSource | None)),
        status_columns=_quoted(_CSV),
        report_columns=_quoted(ReportRow.__struct_fields__[1:]),
    )
    return {PAGE: head + "".join(map(_section, structs.values()))}
