"""What the fault tests share: a scraper that never stops, the log's lines, and a way into a command."""

import re
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx

from gputop.model.metrics import METRICS
from tests.lab.exporter import Exporter
from tests.lab.nvml import Card, Driver
from tests.lab.proc import ProcTree
from tests.lab.processes import wait_for


def injected(folder, code):
    """The environment in which gputop's commands run `code` first: to shorten a limit, or plant a bug."""
    folder = Path(folder) / "injected"
    folder.mkdir(parents=True, exist_ok=True)
    guard = "import sys\nif any(w.endswith(('bin/gputop', 'bin/gputop-exporter')) for w in sys.orig_argv):\n"
    (folder / "sitecustomize.py").write_text(f"{guard}    import gputop_injected\n")
    (folder / "gputop_injected.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


def _counters(page):
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {
        series: float(value)
        for series, _, value in lines
        if (metric := METRICS.get(series.partition("{")[0])) is None or metric.kind == "counter"
    }


class Scraper(threading.Thread):
    def __init__(self, exporter):
        super().__init__(daemon=True)
        self.scrapes = self.most_children = 0
        self.complaints = []
        self.stopping = threading.Event()
        self._exporter = exporter

    def run(self):
        last = {}
        while not self.stopping.wait(0.05):
            try:
                now = _counters(self._exporter.get("/metrics").raise_for_status().text)
            except httpx.HTTPError as error:
                self.complaints.append(repr(error))
                continue
            self.complaints += [
                f"{series} fell from {last[series]} to {value}"
                for series, value in now.items()
                if value < last.get(series, 0)
            ]
            last |= now
            self.most_children = max(self.most_children, len(children(self._exporter.pid)))
            self.scrapes += 1

    def goes_on(self, scrapes=10):
        wanted = self.scrapes + scrapes
        wait_for(lambda: self.scrapes >= wanted)


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@contextmanager
def scraped(exporter):
    """Meanwhile each scrape succeeds, no counter falls, no log line repeats, and one child runs at most."""
    scraper = Scraper(exporter)
    scraper.start()
    try:
        scraper.goes_on(1)
        yield scraper
        scraper.goes_on(2)
    finally:
        scraper.stopping.set()
        scraper.join()
    assert scraper.complaints == []
    assert scraper.most_children <= 1
    assert "Traceback" not in exporter.output()
    assert repeats(exporter.output()) == []


def source(exporter, name):
    return next(one for one in exporter.snapshot()["sources"] if one["name"] == name)


def goes_down(exporter, name, cause):
    def down():
        state = source(exporter, name)
        assert (state["up"], cause in state["error"]) == (False, True), state
        return exporter.values("gputop_source_up", "source")[name] == 0

    wait_for(down)


def comes_up(exporter, name):
    wait_for(lambda: exporter.values("gputop_source_up", "source").get(name) == 1, what=f"{name} to be up")


def logged(exporter, name):
    """The changes of a source in the log, such as `["up", "down", "back"]`."""
    return re.findall(rf"(?:INFO|WARNING) {name} is (up|down|back)", exporter.output())


def repeats(log):
    """The lines that tell of a source what the log has told of it already, with no change in between."""
    told, again = {}, []
    for name, state, cause in re.findall(r"(?:INFO|WARNING) (\w+) is (up|back|(?:still )?down)(.*)", log):
        known = told.get(name, set())
        again += [f"{name} is {state}{cause}"] if cause in known else []
        told[name] = (known - {""}) | {cause} if cause else {""}
    return again


def workstation(stack, folder, *arguments, env=None, **scenario):
    """The exporter on a simulated driver and /proc, with no cluster."""
    driver, proc = Driver(folder), ProcTree(folder / "proc")
    driver.set(**{"cards": [Card(utilization=40)]} | scenario)
    flags = ("--node-name", "gpu-1", "--proc-root", proc.root, *arguments)
    return driver, stack.enter_context(Exporter(folder, *flags, env=driver.env | (env or {})))
