"""Run a command's entry point in the test's own process, which saves half a second of imports each time."""

import gc
import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from subprocess import CompletedProcess
from unittest import mock

import pytest

_SCRIPTS = entry_points(group="console_scripts")


def run_here(command, *arguments):
    """Like `tests.lab.exporter.run`, for a synchronous test whose command needs no environment of its own."""
    words, out, err = [command, *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.object(gc, "set_threshold"),
        mock.patch.object(logging.root, "handlers", []),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        _SCRIPTS[command].load()()
    return CompletedProcess(words, ended.value.code or 0, out.getvalue(), err.getvalue())
