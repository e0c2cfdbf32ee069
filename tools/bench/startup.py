"""How long until `--help` is printed, and until the demo's first frame."""

import statistics

from tests.lab.exporter import BIN
from tools.bench.measure import command_seconds, report
from tools.bench.terminal import Terminal


def _first_frame():
    with Terminal([BIN / "gputop", "--demo"]) as screen:
        return screen.until(lambda output: b"desk-01" in output)


def run(_folder):
    report("gputop --help", command_seconds([BIN / "gputop", "--help"], 7), "s", most=0.3)
    report(
        "the demo's first frame with rows", statistics.median(_first_frame() for _ in range(7)), "s", most=1
    )
