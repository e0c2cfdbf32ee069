"""A program written against the Python names of release e44640e keeps working."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gputop._compat import FORWARDS

pytestmark = pytest.mark.filterwarnings("ignore:gputop.* is deprecated:DeprecationWarning")


def released():
    """By module, each name with its parameters, or with None if it is not called."""
    modules = {}
    for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()[1:]:
        if not line.startswith(" "):
            names = modules[line] = {}
            continue
        name, called, parameters = line.strip().removesuffix(")").partition("(")
        names[name] = [each for each in parameters.split(", ") if each] if called else None
    return modules


RELEASED = released()


def is_set_on_instances(cls, attribute):
    ours = [each for each in cls.__mro__ if each.__module__.startswith("gputop")]
    fields = getattr(cls, "__dataclass_fields__", ())
    return attribute in fields or any(
        re.search(rf"self\.{attribute}\b[^\n(]* = ", inspect.getsource(each)) for each in ours
    )


def assert_takes(function, parameters, label):
    """The old parameters are there under their names and in their places, and any new one is optional."""
    now = {
        name: each
        for name, each in inspect.signature(function).parameters.items()
        if name not in ("self", "cls")
    }
    named = [name for name in parameters if not name.startswith("*")]
    star = next((place for place, name in enumerate(parameters) if name.startswith("*")), len(parameters))
    positional = [name for name, each in now.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    assert set(named) <= set(now), label
    assert positional[:star] == parameters[:star], label
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = {
        name for name, each in now.items() if each.default is each.empty and each.kind not in variadic
    }
    inherited = {name for base in getattr(function, "__bases__", ()) for name in dir(base)}
    assert required - inherited <= set(named), label


@pytest.mark.parametrize("module_name", RELEASED)
def test_every_released_name_is_there_with_its_parameters(module_name):
    module = importlib.import_module(module_name)
    for name, parameters in RELEASED[module_name].items():
        top, _, member = name.partition(".")
        found = getattr(module, top)
        if member and parameters is None:
            forward = FORWARDS.get(module_name)
            new = forward.renamed.get(name, member) if forward else member
            new = getattr(new, "name", new)
            assert hasattr(found, new) or is_set_on_instances(found, new), name
        elif member:
            method = getattr(found, member)
            if inspect.isfunction(method):
                method = method.__get__(object())  # Binding drops the first parameter.
            assert_takes(method, parameters, name)
        elif parameters is not None:
            assert_takes(found, parameters, name)


def test_the_table_forwards_only_released_names():
    for module_name, forward in FORWARDS.items():
        assert {re.split(r"[.(]", key)[0] for key in forward.renamed} <= set(RELEASED[module_name])


@pytest.mark.parametrize(
    ("statement", "warning"),
    [
        (
            "import gputop.plan.fates",
            "gputop.plan.fates is deprecated; it is now gputop.plan.eviction_outcomes.",
        ),
        ("from gputop.model.readings import Value", "it is now gputop.model.base.Record."),
        ("from gputop.advice.plugin import schema", "it is now gputop.deviceplugin.schema."),
        (
            "from gputop.plan.fates import *; foresee",
            "it is now gputop.plan.eviction_outcomes.simulate_evictions.",
        ),
        ("from gputop_exporter.page import Page", "it is now gputop_exporter.metrics_writer.MetricsWriter."),
    ],
)
def test_an_old_import_warns_at_the_line_of_the_program_that_uses_it(statement, warning):
    done = subprocess.run([sys.executable, "-c", statement], capture_output=True, text=True, check=True)
    assert any(
        line.startswith("<string>:1: DeprecationWarning") and line.endswith(warning)
        for line in done.stderr.splitlines()
    ), done.stderr


def test_an_old_class_is_the_new_class_and_takes_its_old_field_names():
    from gputop.plan.eviction_outcomes import EvictionOutcome
    from gputop.plan.fates import Fate

    assert Fate is EvictionOutcome
    with pytest.warns(DeprecationWarning, match=r"Fate\(outcome\) is deprecated; it is now kind"):
        fate = Fate(pod=None, outcome="fits", text="")
    with pytest.warns(DeprecationWarning, match=r"Fate\.outcome is deprecated; it is now kind"):
        assert fate.outcome == "fits"
    assert fate._replace(outcome="lost").kind == "lost"


async def test_a_feed_written_for_the_release_still_feeds_a_monitor():
    from gputop.feeds.board import Feed
    from gputop.feeds.monitor import Monitor
    from gputop.model.settings import Settings
    from gputop.model.snapshot import Gpu, NodeSnapshot

    class OldFeed(Feed):
        async def read(self, board):
            board.put(NodeSnapshot(node="a", gpus=(Gpu(uuid="GPU-a", sharing="mps"),)), "mine")

    feed = OldFeed()
    monitor = Monitor(Settings(), None, [feed])
    await feed.refresh(board=monitor.board)
    assert monitor.fleet().nodes[0].gpus[0].shared


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError):
        from gputop.plan.fates import Destiny
    with pytest.raises(ImportError):
        from gputop.model.readings import Destiny  # noqa: F401


def test_notes_lines_and_tables_keep_their_old_words():
    from gputop.advice.blocks import Line, Table, laid_out
    from gputop.model.notes import LEVELS, Note, worst_first

    notes = worst_first(iter([Note("info", "a"), Note(level="bad", text="b"), Note("warn", "c")]))
    assert [note.level for note in notes] == list(LEVELS)
    assert isinstance(Table(["A"], []), Table)
    lines = laid_out([Line("x", "bad"), Table(header=["A", "B"], rows=[["one", "2"]])], None)
    assert [(line.text, line.tone) for line in lines] == [
        ("x", "bad"),
        ("A    B", "heading"),
        ("one  2", "plain"),
    ]


def test_a_function_still_serves_as_a_clock_and_command_line_takes_any_flag():
    from gputop.actions.flags import command_line
    from gputop.feeds.cluster import Cluster
    from gputop.kube.memory import MemoryServer
    from gputop.model.readings import Value
    from gputop.model.settings import Targets

    assert Cluster(MemoryServer().api("file"), Targets(), clock=lambda: 7.0).clock() == 7
    assert command_line(["cordon", "a"], Value(), where="--as=ann") == "gputop cordon a --as=ann"


def test_a_star_import_of_a_module_that_still_exists_gives_its_old_names():
    names = {}
    exec("from gputop.plan.enforce import *; from gputop.plan.rebalance import *", names)
    assert {"Ruling", "plan_enforce", "plan_rebalance"} <= set(names)


def test_a_patch_through_an_old_module_reaches_the_new_one_and_is_undone():
    from gputop.util import units

    with mock.patch("gputop.model.units.size", return_value="patched"):
        assert units.format_bytes(0) == "patched"
    assert units.format_bytes(0) == "0 MiB"


def test_undoing_a_monkeypatch_through_an_old_module_leaves_the_new_one_whole():
    from gputop.kube import in_memory_server, memory

    before = in_memory_server.KEPT_EVENTS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "KEPT_EVENTS", 2)
        patch.setattr(memory, "KEPT_EVENTS", 3)
        assert in_memory_server.KEPT_EVENTS == 3
    assert before == in_memory_server.KEPT_EVENTS
