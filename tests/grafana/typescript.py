"""Check JSON against the TypeScript types that a project publishes on npm."""

import fcntl
import hashlib
import json
import shutil
import subprocess
from functools import cache

from tests.lab.tools import CACHE, skip_if_quick, unavailable

_PACKAGES = ("typescript@5.9.3", "@grafana/schema@12.4.11", "@kubernetes-models/prometheus-operator@6.0.0")

# JSON has an enum's value and not its member, and Grafana fills in the options that are left out.
_PRELUDE = """
type Plain<T> = unknown extends T ? T : T extends string ? `${T}`
  : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;
type Some<T> = T extends unknown[] ? T : T extends object ? { [K in keyof T]?: Some<T[K]> } : T;
"""


@cache
def node_modules(*packages):
    """The folder into which npm has installed `packages`, on first use."""
    skip_if_quick("npm")
    if not (shutil.which("npm") and shutil.which("node")):
        unavailable(f"{', '.join(packages)} must be installed with npm, which is missing")
    folder = CACHE / f"npm-{hashlib.sha256(str(packages).encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", *packages]
            done = subprocess.run(command, capture_output=True, text=True, timeout=240)
            if done.returncode:
                unavailable(f"npm could not install {', '.join(packages)}: {done.stderr.strip()}")
            (folder / "done").touch()
    return folder / "node_modules"


def misfits(folder, imports, checks):
    """`checks` maps a name to a type and a value. Returns the compiler's complaint for each that fails."""
    (folder / "node_modules").symlink_to(node_modules(*_PACKAGES))
    head = (imports + _PRELUDE).splitlines()
    lines = [f"const v{i}: {kind} = {json.dumps(value)};" for i, (kind, value) in enumerate(checks.values())]
    (folder / "check.ts").write_text("\n".join(head + lines))
    flags = "--noEmit --strict --skipLibCheck --target es2022 --module esnext --moduleResolution bundler"
    command = ["node", "node_modules/typescript/bin/tsc", *flags.split(), "check.ts"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not output.stderr
    names = ["imports"] * len(head) + list(checks)
    complaints = [line for line in output.stdout.splitlines() if not line.startswith(" ")]
    return {names[int(line.removeprefix("check.ts(").partition(",")[0]) - 1]: line for line in complaints}
