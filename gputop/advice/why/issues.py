"""The problems that `why` finds with a pod or a node, and the steps that it proposes."""

from shlex import join, quote
from typing import Literal

from gputop.model.base import Record
from gputop.model.severity import Severity

IssueKind = Literal[
    "crash_loop",
    "crash",
    "vram_kill",
    "nvenc_cap",
    "not_started",
    "rejected",
    "fault",
    "xid",
    "not_ready",
    "node_pressure",
    "setup",
    "no_readings",
    "vram",
    "encoder",
    "compute",
    "throttling",
    "over_budget",
    "no_slice",
    "idle",
    "cordoned",
    "frame_rate",
    "cpu",
    "ram",
    "restarts",
    "event",
    "guard",
]


class NextStep(Record, frozen=True, kw_only=True):
    """Something to do, and the command that does it if there is one."""

    text: str
    command: str = ""


class Issue(Record, frozen=True, kw_only=True):
    """One problem of a pod or a node: who causes it, who suffers, and what to do."""

    kind: IssueKind
    severity: Severity = Severity.ERROR
    message: str
    details: tuple[str, ...] = ()
    caused_by: str | None = None
    """The responsible pod, or `the host`. None if it is unknown, or if no pod is."""
    affects: tuple[str, ...] = ()
    """The pods that suffer from it, or will."""
    steps: tuple[NextStep, ...] = ()
    """Best first. Empty if the steps of a later issue or limit deal with it."""


def logs_command(key: str, *flags: str) -> str:
    """Return the command that prints the log of the pod `namespace/name`."""
    namespace, _, name = key.partition("/")
    return join(["kubectl", "logs", name, "-n", namespace, *flags])


def read_own_log(key: str, text: str) -> NextStep:
    return NextStep(text=text, command=logs_command(key, "--all-containers", "--tail=50"))


def single_commands(line: str) -> list[str]:
    """Split a line that runs several gputop commands. Any other line stays whole."""
    return line.split("; ") if line.startswith("gputop ") else [line] * bool(line)


def ask_about_node(node: str) -> NextStep:
    return NextStep(text="See what is wrong on the node.", command=f"gputop why {quote(f'node/{node}')}")


def check_setup(node: str, text: str) -> NextStep:
    return NextStep(text=text, command=f"gputop doctor {quote(node)}")


def stop_host_processes(node: str) -> NextStep:
    return NextStep(text="Stop the host's processes.", command=f"nvidia-smi  # on {node}")


STAY_WITHIN_NVENC_CAP = NextStep(
    text="See the replica count that stays within the cap.", command="gputop advise"
)
