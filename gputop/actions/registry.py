"""The list of actions. The commands, their help, the TUI's keys and the permission checks are read from it.

This module is imported by `gputop --help`, so it names each action's code instead of importing it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

Need = Literal["nodes", "eviction", "lease", "workloads"]
"""A group of RBAC permissions; see `gputop.actions.rbac`."""


class Flag(NamedTuple):
    """A flag of an action's command. Without `metavar` or `choices`, it takes no value."""

    field: str
    help: str
    metavar: str = ""
    short: str = ""
    choices: tuple[str, ...] = ()
    rare: bool = False
    """Few people need it, so the TUI's dialog hides it at first."""
    in_tui: bool = True


class Request(NamedTuple):
    """What the user asked for, on the command line or by a key."""

    names: Sequence[str] = ()
    """The nodes, the pods as `namespace/name`, or the workloads as `namespace/kind/name`."""
    namespace: str = ""
    flags: Mapping[str, Any] = {}
    """The values of the flags that were given, by field."""
    uids: Mapping[str, str] = {}
    """The uid of each named pod, where the user saw it."""

    @property
    def selector(self) -> str:
        return str(self.flags.get("selector", ""))

    @property
    def all_namespaces(self) -> bool:
        return bool(self.flags.get("all_namespaces"))

    def without(self, *fields: str) -> dict[str, Any]:
        """Return the flags other than `fields`."""
        return {field: value for field, value in self.flags.items() if field not in fields}


class ActionSpec(NamedTuple):
    """One action."""

    name: str
    summary: str
    """One line for the list of commands and for the command palette."""
    help: str
    key: str
    """The TUI's key. Without one, the action is only in the command palette."""
    acts_on: Literal["nodes", "pods", "workloads", "fleet", "pools"]
    builder: str
    """`module:function` of a function that takes a `Monitor` and a `Request`, and returns the `Action`."""
    needs: tuple[Need, ...]
    flags: tuple[Flag, ...]
    tui_flags: Mapping[str, Any] = {}
    """The flags that are on when the TUI opens the action."""
    namespace_error: str = ""
    """Why the command takes no -n, if it does not."""
    tui_focus: str = ""
    """The option that the TUI's dialog opens on, since it has no default."""
    key_label: str = ""
    """The key's word in the footer, if it is not the action's name."""


_NODE_SELECTOR = Flag("selector", "Select nodes by label instead of by name.", "SELECTOR", "-l")
_GRACE_PERIOD = Flag(
    "grace_period", "Time for each pod to terminate gracefully. Default: the pod's own.", "SECONDS", rare=True
)
_POD_PICKING_FLAGS = (
    Flag("selector", "Select the pods of one namespace by label instead of by name.", "SELECTOR", "-l"),
    Flag(
        "idle_for",
        "Select only the pods that have been idle this long. By itself, it searches one namespace.",
        "DURATION",
        rare=True,
    ),
    Flag("all_namespaces", "With -l or --idle-for, select pods in every namespace.", short="-A", rare=True),
)
_POD_TIMEOUT = Flag(
    "timeout",
    "How long to wait for the pods to be gone; 0 means no limit. Default: 5m.",
    "DURATION",
    rare=True,
)
CAP_FLAGS = (
    Flag("max_evictions", "Remove at most this many pods in the run.", "N", rare=True),
    Flag("max_evictions_per_node", "Remove at most this many pods from any one node.", "N", rare=True),
    Flag(
        "max_evictions_per_namespace", "Remove at most this many pods from any one namespace.", "N", rare=True
    ),
)
"""The flags of every action that removes pods. One that needs `eviction` has them without listing them."""

_CORDON = ActionSpec(
    name="cordon",
    summary="Mark nodes as unschedulable.",
    help="Mark nodes as unschedulable.\n\nThe user and the time are recorded on each node.",
    key="c",
    acts_on="nodes",
    builder="gputop.actions.cordon:build_cordon",
    needs=("nodes",),
    flags=(
        _NODE_SELECTOR,
        Flag(
            "reason",
            "Why the nodes are cordoned. The TUI shows it, and `uncordon -l` skips such nodes.",
            "TEXT",
        ),
    ),
)
_UNCORDON = ActionSpec(
    name="uncordon",
    summary="Mark nodes as schedulable.",
    help="Mark nodes as schedulable.",
    key="u",
    acts_on="nodes",
    builder="gputop.actions.cordon:build_uncordon",
    needs=("nodes",),
    flags=(
        _NODE_SELECTOR,
        Flag(
            "force",
            "With -l, also uncordon the nodes that were cordoned with a reason, have a suspect GPU, or have "
            "not finished a driver upgrade.",
        ),
    ),
)
_DRAIN = ActionSpec(
    name="drain",
    summary="Cordon nodes and evict their pods, after a preview.",
    help="Cordon nodes and evict the pods that kubectl drain would, after a preview of what happens to each.",
    key="r",
    acts_on="nodes",
    builder="gputop.actions.drain:build_drain",
    needs=("nodes", "eviction"),
    flags=(
        _NODE_SELECTOR,
        Flag("pod_selector", "Remove only the pods with these labels.", "SELECTOR", rare=True),
        Flag("ignore_daemonsets", "Skip DaemonSet pods instead of refusing the drain."),
        Flag("delete_emptydir_data", "Also remove pods with an emptyDir volume. Its data is lost."),
        Flag("force", "Also remove pods that no controller will replace."),
        Flag("disable_eviction", "Delete rather than evict, which bypasses PodDisruptionBudgets.", rare=True),
        _GRACE_PERIOD,
        Flag("timeout", "Give up on a node after this long. Default: never.", "DURATION"),
        Flag(
            "skip_wait_for_delete_timeout",
            "Do not wait for pods whose deletionTimestamp is older than this.",
            "SECONDS",
            rare=True,
        ),
        Flag("chunk_size", "List pods in chunks of this size. Default: 500.", "N", rare=True),
        Flag("wait_idle", "Cordon now, and evict each pod once it is idle."),
        Flag(
            "idle_for",
            "With --wait-idle, how long a pod must be idle. Default: thresholds.idle_after, 10m.",
            "DURATION",
        ),
        Flag("wait_ready", "Wait until the replacement pods are Ready. Refuse if they would not fit."),
        Flag("reason", "Why the nodes are drained. Recorded with the cordon.", "TEXT"),
    ),
    tui_flags={"ignore_daemonsets": True},
    namespace_error="drain takes no -n: it removes a node's pods in every namespace. Use --pod-selector.",
)
_EVICT = ActionSpec(
    name="evict",
    summary="Evict pods, after a preview.",
    help="Evict pods, respecting their PodDisruptionBudgets, after a preview of what happens to each.",
    key="e",
    acts_on="pods",
    builder="gputop.actions.evict:build_evict",
    needs=("eviction",),
    flags=(*_POD_PICKING_FLAGS, _GRACE_PERIOD, _POD_TIMEOUT),
)
_SUSPEND = ActionSpec(
    name="suspend",
    summary="Stop the workloads of pods until they are resumed.",
    help="Stop the workloads of pods until they are resumed: scale to 0, suspend the Job, or stop the "
    "Notebook or virtual machine.\n\nEvery pod of the workload stops, whatever its PodDisruptionBudget says. "
    "With --idle-for, a workload is suspended only if all of its pods are idle.",
    key="z",
    acts_on="pods",
    builder="gputop.actions.suspend:build_suspend",
    needs=("workloads",),
    flags=(*_POD_PICKING_FLAGS, _POD_TIMEOUT, *CAP_FLAGS),
)
_RESUME = ActionSpec(
    name="resume",
    summary="Put back workloads that gputop suspended, or list them.",
    help="Put back workloads that gputop suspended. Name each as KIND/NAME, such as deploy/embed, or as "
    "NAMESPACE/KIND/NAME.\n\nWithout a name, list the suspended workloads and change nothing.",
    key="",
    acts_on="workloads",
    builder="gputop.actions.resume:build_resume",
    needs=("workloads",),
    flags=(),
)
_REBALANCE = ActionSpec(
    name="rebalance",
    summary="Move pods off overloaded GPUs, or pack them onto fewer nodes.",
    help="Move pods off overloaded GPUs, or pack them onto fewer nodes. A move restarts the pod.\n\n"
    "Exits 0 when done or with nothing to do, 1 on an error or when a replacement misses its destination, "
    "and 3 when GPUs are over the limit and no pod can move.",
    key="b",
    acts_on="fleet",
    builder="gputop.actions.rebalance:build_rebalance",
    needs=("nodes", "lease", "eviction"),
    flags=(
        Flag(
            "strategy",
            "spread relieves overloaded GPUs; pack empties whole nodes. Default: spread.",
            choices=("spread", "pack"),
        ),
        Flag(
            "by",
            "Plan by measured load, or by slice counts alone. Default: load.",
            choices=("load", "slices"),
        ),
        Flag(
            "max_pressure",
            "The highest VRAM fill or encoder load that a GPU should have. Default: 0.8.",
            "RATIO",
        ),
        Flag("max_moves", "The most pods to move. Default: 5.", "N"),
        Flag("selector", "Move pods only among the nodes with these labels.", "SELECTOR", "-l"),
        Flag("sources", "Move pods only off these nodes.", "NODE,..."),
        Flag("include_streaming", "Also move pods that are streaming. Their sessions end."),
        Flag("delete_emptydir_data", "Also move pods with an emptyDir on disk. Its data is lost."),
        Flag("timeout", "How long a replacement may take to be Ready. Default: 5m.", "DURATION", rare=True),
        Flag("show_all", "List every GPU and every pod that stays, instead of grouping them.", rare=True),
        Flag("cleanup", "Only remove the steering taints that a killed run left.", rare=True),
    ),
)
_ENFORCE = ActionSpec(
    name="enforce",
    summary="Evict the pod furthest over its VRAM budget on a full GPU.",
    help="Evict the pod furthest over its VRAM budget from each GPU that has been over 95% full for a minute."
    "\n\nExits 0 when done or with nothing to do, 1 on an error, and 3 when a needed eviction is blocked.",
    key="",
    acts_on="fleet",
    builder="gputop.actions.enforce:build_enforce",
    needs=("lease", "eviction"),
    flags=(
        Flag("watch", "Keep enforcing until stopped."),
        Flag("fair_share", "Limit pods without an explicit VRAM budget to their fair share of the GPU."),
        Flag("selector", "Look only at the nodes with these labels.", "SELECTOR", "-l"),
        Flag("include_streaming", "Also evict pods that are streaming. Their sessions end."),
        Flag("delete_emptydir_data", "Also evict pods with an emptyDir on disk. Its data is lost."),
    ),
)


def _drain_flags(*left_out: str) -> list[Flag]:
    """Return drain's flags, for an action that drains nodes one by one."""
    usual = ("delete_emptydir_data", "force", "wait_idle")
    return [
        flag._replace(rare=flag.field not in usual) for flag in _DRAIN.flags if flag.field not in left_out
    ]


_APPLY = ActionSpec(
    name="apply",
    summary="Change a pool's replicas, labels and taints, node by node.",
    help="Make the nodes match a pool file or an Ansible inventory, node by node, after a preview. "
    "`gputop pools -o yaml` writes a file to start from.\n\nPods that a change would strand are evicted "
    "first, by drain's flags. The same command resumes an apply that was interrupted.\n\nExits 0 when done, "
    "1 on an error or on drift with --check, and 3 when a change has to wait, as for Helm or Argo CD.",
    key="C",
    key_label="change replicas",
    acts_on="pools",
    builder="gputop.actions.apply:build_apply",
    needs=("nodes", "lease", "eviction"),
    flags=(
        Flag("filename", "The pool file, or - for standard input.", "FILE", "-f"),
        Flag("inventory", "An Ansible inventory, or the saved output of `ansible-inventory --list`.", "PATH"),
        Flag("pool", "Instead of a file: a pool that `gputop pools` lists, to give --replicas.", "NAME"),
        Flag("replicas", "With --pool, its replicas per GPU. 1 turns sharing off.", "N"),
        Flag("check", "Change nothing, and exit 1 if the cluster differs."),
        Flag("rollback", "Undo the last apply. With a file, the last one of its pools."),
        Flag("max_unavailable", "How many nodes to change at a time, such as 2 or 25%. Default: 1.", "N"),
        Flag(
            "node_timeout",
            "How long a node may take to offer its new slices. Default: 5m.",
            "DURATION",
            rare=True,
        ),
        Flag(
            "mount_delay",
            "How long kubelets take to mount a new profile. Default: 2m.",
            "DURATION",
            rare=True,
        ),
        Flag(
            "wait",
            "If a change waits for Helm, Argo CD, Flux or the GPU Operator, wait this long, and then go on.",
            "DURATION",
        ),
        *_drain_flags("selector", "pod_selector"),
    ),
    namespace_error="apply takes no -n: it changes nodes, and finds the device plugin's namespace by itself.",
)
_ROLL = ActionSpec(
    name="roll",
    summary="Drain nodes one at a time, and run a command for each.",
    help="One node at a time: cordon it, drain it, run a command, wait until the node, its GPUs and its "
    "slices are back, and uncordon it.\n\nA failure stops the roll with that node cordoned. A repeat "
    "with the same nodes resumes it.\n\n\b\nExample:\n"
    """  gputop roll -l pool=vdi --reboot --run 'ssh "$NODE" sudo reboot'""",
    key="",
    acts_on="nodes",
    builder="gputop.actions.roll:build_roll",
    tui_focus="run",
    needs=("nodes", "lease", "eviction"),
    flags=(
        _NODE_SELECTOR,
        Flag("run", "The command. It runs on this machine, in a shell with $NODE set.", "COMMAND"),
        Flag("reboot", "Wait for a new boot id too. A dropped ssh connection is then no failure."),
        Flag(
            "node_timeout",
            "How long the command may take, and how long the node may then take to be back. Default: 30m.",
            "DURATION",
            rare=True,
        ),
        Flag("allow_pending", "Start a node even if its sessions do not fit elsewhere.", rare=True),
        Flag("restart", "Do not resume an interrupted roll, but roll every node again.", rare=True),
        Flag("ignore_daemonsets", "Always on: every GPU node has DaemonSet pods.", in_tui=False),
        *_drain_flags("selector", "ignore_daemonsets"),
    ),
    namespace_error="roll takes no -n: it removes a node's pods in every namespace. Use --pod-selector.",
)

ACTIONS = {
    spec.name: spec
    for spec in (_CORDON, _UNCORDON, _DRAIN, _EVICT, _SUSPEND, _RESUME, _REBALANCE, _ENFORCE, _APPLY, _ROLL)
}
