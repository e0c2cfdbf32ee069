"""The awkward inputs in `fixtures/cases`, read as `--dcgm FILE` and `--objects FILE` read them.

The files and their expected results are model-written, each in the shape of a public report.
"""

from pathlib import Path

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options

CASES = Path(__file__).parent / "fixtures" / "cases"


async def fleet_of(**flags):
    async with build_monitor(Options(**flags)) as monitor:
        return await monitor.settled()


async def case(dcgm=None, nodes=None):
    return await fleet_of(
        dcgm=(str(CASES / "dcgm" / f"{dcgm}.prom"),) if dcgm else (),
        objects=str(CASES / "nodes" / f"{nodes}.json") if nodes else None,
    )
