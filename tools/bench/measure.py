"""What a process and its children cost, from /proc, and how results are printed."""

import contextlib
import os
import re
import statistics
import subprocess
import time
from pathlib import Path


def family(pid):
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, task.read_text().split())
    return [pid, *(one for child in children for one in family(child))]


def cpu_seconds(pid):
    total = 0
    for one in family(pid):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split()
            total += sum(map(int, fields[11:15]))
    return total / os.sysconf("SC_CLK_TCK")


def pss_mib(pid):
    lines = (
        line for one in family(pid) for line in Path(f"/proc/{one}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def peak_mib(pid):
    """The largest resident set that the process has had."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cores_during(pid, work):
    cpu, began = cpu_seconds(pid), time.monotonic()
    work()
    return (cpu_seconds(pid) - cpu) / (time.monotonic() - began)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command_seconds(command, times=3):
    return statistics.median(
        seconds(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        for _ in range(times)
    )


def report(what, ours, unit, *, peer=None, most=None, most_ratio=None):
    """One line. The goal is a figure, or a share of the peer's."""
    limit = most if most_ratio is None else most_ratio * peer
    beside = "" if peer is None else f"peer {peer:8.2f}   ratio {ours / peer:6.3f}"
    wanted = f"{most_ratio:.3g}x" if most_ratio else most
    goal = "" if limit is None else f"goal {wanted}: {'met' if ours <= limit else 'MISSED'}"
    print(f"  {what:<52}{ours:9.2f} {unit:<13}{beside:<31}{goal}".rstrip(), flush=True)
