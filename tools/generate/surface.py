"""The names that other programs rely on, one a line. `tests/surface.txt` holds all that were ever offered."""

import asyncio
from pathlib import Path
from unittest import mock

import click
import msgspec
from msgspec import inspect

from gputop.actions.json_report import ActionReport
from gputop.advice.capacity.answer import CapacityAdvice
from gputop.advice.doctor.run import DoctorReport
from gputop.advice.events import EventList
from gputop.advice.incident.build import Incident
from gputop.advice.report.build import Report
from gputop.advice.why.answer import Explanation
from gputop.cli import status_formats
from gputop.cli.main import COMMANDS, gputop
from gputop.cli.options import Options
from gputop.cli.status import print_status
from gputop.model.guard import GuardDecision, GuardStatus
from gputop.model.metrics import METRICS
from gputop.model.settings import Settings
from gputop.model.snapshot import ClusterSnapshot, NodeSnapshot
from gputop.pools.current import PoolList
from gputop_exporter.main import main as exporter
from tools.generate.rule_tests import RULES

PINNED = Path(__file__).parents[2] / "tests/surface.txt"
_OBJECTS = Path(__file__).parents[2] / "tests/fixtures/cases/nodes/rebalance-bounce.json"
_TYPED = {
    "setting ": Settings,
    "json /snapshot .": NodeSnapshot,
    "json /snapshot(cluster) .": ClusterSnapshot,
    "json doctor .": DoctorReport,
    "json why .": Explanation,
    "json advise .": CapacityAdvice,
    "json report .": Report,
    "json events .": EventList,
    "json incident .": Incident,
    "json pools .": PoolList,
    "json action .": ActionReport,
    "json guard .": GuardDecision,
    "json guard --status .": GuardStatus,
}


def _commands():
    context = click.Context(gputop)
    commands = {f"gputop {name}": gputop.get_command(context, name) for name in COMMANDS}
    for name, command in (commands | {"gputop": gputop, "gputop-exporter": exporter}).items():
        yield f"command {name}"
        for option in command.params:
            for flag in (*option.opts, *option.secondary_opts):
                yield f"flag {name} {flag}"
            for choice in getattr(option.type, "choices", ()):
                yield f"flag {name} {option.opts[-1]}={choice}"


def _of_type(kind, path):
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            name = f"{path}{'' if path[-1] in ' .' else '.'}{field.encode_name}"
            yield name
            yield from _of_type(field.type, name)
    elif isinstance(kind, inspect.CollectionType):
        yield from _of_type(kind.item_type, f"{path}[]")
    elif isinstance(kind, inspect.DictType):
        yield from _of_type(kind.value_type, f"{path}.*")
    elif isinstance(kind, inspect.UnionType):
        for one in kind.types:
            yield from _of_type(one, path)


def _of_value(value, path):
    if isinstance(value, msgspec.Struct):
        yield from _of_type(inspect.type_info(type(value)), path)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _of_value(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            name = f"{path}.{'*' if '/' in key else key}"
            yield name
            yield from _of_value(item, name)


def _status():
    for options in (Options(demo=True), Options(objects=str(_OBJECTS))):
        with mock.patch.object(status_formats, "print_json_with_list") as printed:
            asyncio.run(print_status(options, "json"))
        fields, key, items = printed.call_args.args
        yield from _of_value(fields | {key: list(items)}, "json status ")
    with mock.patch.object(status_formats, "print_csv") as printed:
        asyncio.run(print_status(options, "csv"))
    yield from (f"csv status {place} {name}" for place, name in enumerate(printed.call_args.args[0], 1))


def offered():
    return {
        *_commands(),
        *_status(),
        *(line for start, kind in _TYPED.items() for line in _of_type(inspect.type_info(kind), start)),
        *(f"metric {one.name} {one.kind}" for one in METRICS.values()),
        *(f"label {one.name} {label}" for one in METRICS.values() for label in one.labels),
        *(f"rule {rule.get('alert') or rule['record']}" for rule in RULES),
    }


def pinned():
    return set(PINNED.read_text().splitlines())


def files():
    """This only adds, so that a name cannot be dropped by `make generate`."""
    return {PINNED: "".join(f"{line}\n" for line in sorted(pinned() | offered()))}
