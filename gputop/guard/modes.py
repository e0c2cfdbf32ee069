"""Each policy's mode, from the settings and `--act`."""

from collections.abc import Iterable

from gputop.model.guard import POLICIES, Mode, Policy
from gputop.model.settings import Settings
from gputop.util.errors import InputError
from gputop.util.text import excerpt, suggestion


def policy_modes(settings: Settings, act: Iterable[str] = ()) -> dict[Policy, Mode]:
    """`act` has the values of the flag, each a list of policies with commas, or `all`."""
    names = [name.strip().lower() for text in act for name in text.split(",")]
    enabled = [policy for policy in POLICIES if getattr(settings.guard, policy).enabled]
    for name in names:
        if name not in (*POLICIES, "all"):
            hint = suggestion(name, POLICIES)
            raise InputError(f"--act takes {', '.join(POLICIES)} or all, and not {excerpt(name)}.{hint}")
        if name not in (*enabled, "all"):
            raise InputError(f"--act names {name}, but the setting guard.{name}.enabled turns it off.")
    return {
        policy: "off" if policy not in enabled else "act" if {policy, "all"} & {*names} else "report"
        for policy in POLICIES
    }
