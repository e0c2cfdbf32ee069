"""`gputop --help` groups the commands by job, and the same thing has the same flag and words everywhere."""

import re
import subprocess
import sys
from collections import defaultdict

import click
import pytest

from gputop.actions.option_flags import OPTION_PARSERS
from gputop.actions.registry import ACTIONS
from gputop.cli.main import COMMAND_GROUPS, COMMANDS, gputop
from gputop.cli.period_options import read_period
from gputop.util.times import parse_time
from gputop_exporter.main import main as exporter
from tests.advice.objects import invoke
from tests.lab.in_process import run_here

ALL = {name: gputop.get_command(click.Context(gputop), name) for name in COMMANDS} | {"exporter": exporter}
OPTIONS = [(name, each) for name in ALL for each in ALL[name].params if isinstance(each, click.Option)]


def test_the_help_lists_each_command_once_under_its_job_and_imports_none():
    program = "import sys, gputop.cli.main as m; m.gputop(['-h'], standalone_mode=False); print(*sys.modules)"
    text = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text.partition("\nOptions:")[0], re.M)
    listed = {heading: re.findall(r"^  (\w+)", lines, re.M) for heading, lines in sections}
    assert listed == {heading: list(group) for heading, group in COMMAND_GROUPS.items()}
    assert sum(map(len, listed.values())) == len(COMMANDS)
    assert set(ACTIONS) <= set(COMMANDS)
    modules = {f"gputop.cli.{module}" for module, _ in COMMANDS.values()} | {"textual", "httpx", "msgspec"}
    assert modules.isdisjoint(text.splitlines()[-1].split())


def test_a_flag_has_one_short_form_and_one_kind_of_value():
    forms, long_names = defaultdict(set), defaultdict(set)
    for _, option in OPTIONS:
        *short, long = option.opts
        forms[long].add((*short, option.is_flag, option.metavar))
        long_names["".join(short)].add(long)
    # Only the exporter can find dcgm-exporter on its own node. --by groups a report, and guides a rebalance.
    assert {long for long, found in forms.items() if len(found) > 1} == {"--dcgm", "--by"}
    # kubectl's -f and Helm's.
    assert [names for short, names in long_names.items() if short and len(names) > 1] == [
        {"--filename", "--values"}
    ]


def test_the_help_texts_use_the_same_words():
    for name, option in (pair for pair in OPTIONS if not pair[1].hidden):
        assert re.fullmatch(r".*\.", option.help), (name, option.name)
        assert "default)" not in option.help, (name, option.name)
        assert "Repeat" in option.help or not option.multiple, (name, option.name)
        if isinstance(option.default, str) and option.default not in ("", "none"):
            assert f"Default: {option.default}" in option.help, (name, option.name)
    usages = " ".join(" ".join(each.collect_usage_pieces(click.Context(each))) for each in ALL.values())
    assert "NODES" not in usages


@pytest.mark.parametrize(
    ("command", "flag"), [("drain", "--namespace"), ("record", "--namespace"), ("guard", "--at")]
)
def test_the_help_does_not_offer_a_flag_that_the_command_refuses(command, flag):
    assert f" {flag} " not in invoke(command, "--help").stdout
    assert f" {flag} " in invoke("why", "--help").stdout


def test_a_mistyped_command_gets_the_nearest_one():
    done = run_here("gputop", "drian")
    assert (done.returncode, "Did you mean 'drain'?" in done.stderr) == (2, True)


@pytest.mark.parametrize("words", [("advise",), ("apply", "--pool=vdi", "--dry-run")])
def test_replicas_have_one_limit(words):
    assert "more than 100,000" in run_here("gputop", "--demo", *words, "--replicas=100001").stderr


def test_since_takes_a_start_as_well_as_a_length():
    end = parse_time("2026-04-01", 2e9)
    assert read_period("2026-03-01", end) == read_period("31d", end) == 31 * 86400


def test_sources_are_named_as_nodes_are_elsewhere():
    assert OPTION_PARSERS["sources"]("node/a, b") == "a,b"
