"""`make bench`, or `make bench PARTS="exporter startup"`.

It needs Linux and tmux; `tables` needs npm, and `cluster` root.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = (
    "startup",
    "exporter",
    "planning",
    "growth",
    "tables",
    "fleet_map",
    "recording",
    "rules",
    "cluster",
    "large",
    "guard_reaction",
    "guard",
)

chosen = sys.argv[1:] or PARTS
for part in chosen:
    if part not in PARTS:
        sys.exit(f"{part} is none of {', '.join(PARTS)}")
    if len(chosen) > 1:
        # A child's peak memory starts at its parent's, so no part may inherit another's.
        subprocess.run([sys.executable, "-m", "tools.bench", part], check=True)
        continue
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"KUBECONFIG": f"{folder}/none", "XDG_CONFIG_HOME": folder}
        module = importlib.import_module(f"tools.bench.{part}")
        print(f"{part}: {module.__doc__.splitlines()[0]}", flush=True)
        module.run(Path(folder))
