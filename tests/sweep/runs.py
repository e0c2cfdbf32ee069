"""One run of a command, with one fault at one of its requests."""

import os
import re
import signal
import threading
from collections import Counter, namedtuple
from contextlib import suppress

from gputop.actions.context import Timeouts
from tests.lab.gateway import answer_504, drop_answer, is_real_eviction, refuse, throttle, unavailable
from tests.lab.processes import wait_for
from tests.sweep.child import command_process

FAULTS = ("refused", "throttled", "applied_504", "applied_dropped", "sigterm", "kill_9")
WRITE_FAULTS = ("unavailable", "applied_then_unreachable")
"""These are tried on writes alone. The last one leaves no way to read back."""

QUICK = Timeouts(poll=0.05, retry=0.2, settle=20, lease=3, stop=30, notice=1)
IMPATIENT = QUICK._replace(read_back=0.2, outage=0.2)

Request = namedtuple("Request", "method path kind nth")
"""A request as it is recognised in another run: the `nth` of those with this method, path and kind."""
Run = namedtuple("Run", "code report stderr requests met_fault fewest_available")


def is_write(request):
    return request.method != "GET" and request.kind != "dry run" and "/selfsubject" not in request.path


def _shape(request):
    kind = "watch" if "watch" in request.query else request.query.get("fieldSelector", "")
    if b"dryRun" in request.body:
        kind = "dry run"
    return request.method, re.sub(r"/pods/app-[^/]+", "/pods/app-*", request.path), kind


def run(scenario, gateway, folder, fault=None, at=None):
    """Run the scenario's command to its end, and wait until the API server has answered all its requests."""
    words = [f"--kubeconfig={gateway.kubeconfig}", *scenario.words, *scenario.consent, "-o", "json"]
    for name in ("stdout", "stderr"):
        (folder / name).write_text("")
    process = command_process(words, IMPATIENT if fault == "applied_then_unreachable" else QUICK, folder)
    requests, counts, in_flight, available = [], Counter(), [], [scenario.replicas]
    lock, started = threading.Lock(), threading.Event()

    def send_signal(number):
        def then_forward(request, forward):
            started.wait()
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
            return forward()

        return then_forward

    def applied_then_unreachable(request, forward):
        is_unreachable.set()
        return answer_504(request, forward)

    is_unreachable = threading.Event()
    faults = {
        "refused": refuse,
        "throttled": throttle,
        "unavailable": unavailable,
        "applied_504": answer_504,
        "applied_dropped": drop_answer,
        "applied_then_unreachable": applied_then_unreachable,
        "sigterm": send_signal(signal.SIGTERM),
        "kill_9": send_signal(signal.SIGKILL),
    }

    def handle(request, forward):
        if is_unreachable.is_set():
            return unavailable(request, forward)
        with lock:
            counts[shape := _shape(request)] += 1
            requests.append(this := Request(*shape, counts[shape]))
            in_flight.append(this)
        try:
            reply = faults[fault](request, forward) if this == at else forward()
            if is_real_eviction(request):
                available.append(scenario.available())
            return reply
        finally:
            in_flight.remove(this)

    gateway.heal()
    gateway.inject(handle, times=None)
    process.start()
    started.set()
    try:
        scenario.stop_when_done(process, folder, is_unreachable)
        process.join(120)
        assert process.exitcode is not None, f"it did not end:\n{(folder / 'stderr').read_text()}"
    finally:
        process.kill()
    is_unreachable.set()  # A request of a killed process may still be on its way.
    wait_for(lambda: not in_flight)
    gateway.end_watches()
    printed = (folder / "stdout").read_text()
    report = scenario.parse(printed) if printed and process.exitcode != -signal.SIGKILL else None
    return Run(
        process.exitcode, report, (folder / "stderr").read_text(), requests, at in requests, min(available)
    )
