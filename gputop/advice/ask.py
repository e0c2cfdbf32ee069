"""Each of the four answers with its defaults, for the screen."""

from gputop.advice.aim import Aim
from gputop.advice.blocks import Block
from gputop.advice.lookup import is_live
from gputop.feeds.monitor import Monitor
from gputop.model.errors import InputError


def aim_at(monitor: Monitor) -> Aim:
    """The screen can switch context, which the shell does not follow."""
    api = monitor.api
    return Aim(context=api.context if api and is_live(api) else None, demo=monitor.demo)


async def answer(monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> list[Block]:
    """Each part is imported when it is asked for; the report's brings the Prometheus client along."""
    if kind == "report":
        from gputop.advice.report import build
        from gputop.advice.report.show import show_report

        return list(show_report(await build.ask_report(monitor, build.Question(namespace=namespace))))
    fleet = await monitor.settled()
    if kind == "doctor":
        from gputop.advice.doctor.run import examine, show_checkup

        return list(show_checkup(await examine(monitor, fleet, namespace)))
    if kind == "advise":
        from gputop.advice.advise.answer import Question, ask_advice
        from gputop.advice.advise.show import show_advice

        return list(show_advice(await ask_advice(monitor, fleet, Question(namespace=namespace))))
    from gputop.advice.why.answer import ask_why
    from gputop.advice.why.show import show_why

    if pod is None:
        raise InputError("Put the cursor on a pod first: 2 lists the running ones, and 5 those that wait.")
    return list(show_why(await ask_why(monitor, fleet, pod, None)))
