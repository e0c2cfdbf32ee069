"""The TUI's entry point to doctor, why, advise and report."""

from gputop.feeds.monitor import Monitor
from gputop.render.blocks import Block
from gputop.util.errors import InputError


async def answer(monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> list[Block]:
    """Run the command named by `kind` with its default options, and return its output.

    Each command is imported on demand, since the report also imports the Prometheus client.
    """
    if kind == "report":
        from gputop.advice.report import build
        from gputop.advice.report.show import show_report

        return list(show_report(await build.ask_report(monitor, build.ReportQuery(namespace=namespace))))
    fleet = await monitor.settled()
    if kind == "doctor":
        from gputop.advice.doctor.run import run_checks, show_doctor_report

        return list(show_doctor_report(await run_checks(monitor, fleet, namespace)))
    if kind == "advise":
        from gputop.advice.capacity.answer import CapacityQuery, ask_advice
        from gputop.advice.capacity.show import show_advice

        return list(show_advice(await ask_advice(monitor, fleet, CapacityQuery(namespace=namespace))))
    from gputop.advice.why.answer import ask_why
    from gputop.advice.why.show import show_why

    if pod is None:
        raise InputError("Select a pod first. Press 2 for running pods, or 5 for Pending pods.")
    return list(show_why(await ask_why(monitor, fleet, pod, None)))
