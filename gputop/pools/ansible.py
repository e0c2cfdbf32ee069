"""Gets an inventory's hosts and their variables from `ansible-inventory --list`, or from its saved output."""

import json
import os
import re
import subprocess
from typing import Any, NamedTuple

from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import printable

MAX_BYTES = 32 << 20
TIMEOUT_SECONDS = 120

_STRICT = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true", "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true"}
"""Without these, Ansible takes an inventory that it cannot parse for an empty one."""
_PLAIN = {"ANSIBLE_NOCOLOR": "true", "ANSIBLE_FORCE_COLOR": "false", "ANSIBLE_INVENTORY_EXPORT": "false"}
_IS_SAVED_OUTPUT = re.compile(r'^\s*\{?\s*"_meta"\s*:|[,{]\s*"_meta"\s*:', re.MULTILINE)
_YAML_ERROR = re.compile(
    r"Syntax Error while loading YAML\.\s+(?P<cause>.+?)\s+The\s+error\s+appears\s+to\s+be\s+in\s+"
    r"'(?P<file>[^']+)':\s+line\s+(?P<line>\d+)",
    re.DOTALL,
)


class Host(NamedTuple):
    """A host of an inventory, with its groups' variables and its own."""

    name: str
    group: str
    """The smallest group that lists it; empty if none does."""
    variables: dict[str, Any]


def read_hosts(path: str) -> list[Host]:
    """Return the hosts of an inventory file or folder, of saved output, or of standard input for `-`."""
    name, path = "standard input" if path == "-" else printable(path), os.path.expanduser(path)
    text = "" if os.path.isdir(path) else decode_text(read_bytes(path, name, MAX_BYTES), name)
    if path != "-" and not _IS_SAVED_OUTPUT.search(text):
        text = _run_ansible(path, name)
    try:
        return _hosts_in(json.loads(text), name)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}: not valid JSON ({error.msg}). Save the standard output of "
            "`ansible-inventory --list`, and nothing else."
        ) from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise InputError(f"{name} is not the output of `ansible-inventory --list`.") from None


def _run_ansible(path: str, name: str) -> str:
    try:
        done = subprocess.run(
            ["ansible-inventory", f"--inventory={path}", "--list"],
            env=os.environ | _STRICT | _PLAIN,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise InputError(
            f"{name} needs ansible-inventory, which cannot be run: {error.strerror}. Install ansible-core, "
            "or pass the saved output of `ansible-inventory --list`."
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"ansible-inventory did not read {name} within {TIMEOUT_SECONDS} s.") from None
    if done.returncode:
        raise InputError(_failure(name, decode_text(done.stderr, name, strict=False)))
    return decode_text(done.stdout, "The output of ansible-inventory")


def _failure(name: str, said: str) -> str:
    """Shorten Ansible's error. It quotes the lines around a syntax error, which may hold a secret."""
    said = re.sub(r"(?<=\w-)\n", "", said)  # It wraps its lines at hyphens too, even within a path.
    if found := _YAML_ERROR.search(said):
        cause = " ".join(found["cause"].split())
        return printable(f"{found['file']}, line {found['line']}: Ansible cannot read it: {cause}.")
    first = said.partition("The offending line")[0].replace("[WARNING]:", "")
    return f"ansible-inventory cannot read {name}: {printable(' '.join(first.split()))[:600]}"


def _hosts_in(listing: dict[str, Any], name: str) -> list[Host]:
    variables = listing["_meta"]["hostvars"]
    groups = {group: held for group, held in listing.items() if group != "_meta"}
    if any(held.get("vars") for held in groups.values()):
        raise InputError(f"{name} has the groups' variables apart from the hosts'. Save it without --export.")
    group_of = {
        host: "" if group in ("all", "ungrouped") else group
        for group, held in sorted(groups.items(), key=lambda item: -len(item[1].get("hosts", ())))
        for host in held.get("hosts", ())
    }
    return [
        Host(host, group_of.get(host, ""), {**variables.get(host, {})})
        for host in sorted({*group_of, *variables})
    ]
