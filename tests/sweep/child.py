"""gputop's command in a process of its own. It is forked from a server that has done the imports."""

import multiprocessing
import os
import sys

from gputop.actions.context import Timeouts
from gputop.actions.registry import ACTIONS
from gputop.cli.main import main

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        __name__,
        "gputop.cli.actions",
        "gputop.cli.run_action",
        "gputop.cli.guard",
        "httpcore",
        "anyio._backends._asyncio",
    ]
    + [spec.builder.partition(":")[0] for spec in ACTIONS.values()]
)


def _run(words, timeouts, folder, environment):
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    Timeouts.__new__.__defaults__ = tuple(timeouts)
    sys.argv = ["gputop", *words]
    main()


def command_process(words, timeouts, folder):
    """Not yet started. It writes to `stdout` and `stderr` in the folder."""
    return _PROCESSES.Process(target=_run, args=(words, timeouts, folder, dict(os.environ)))
