"""Draw the pictures for the docs from the demo: `python -m tools.screenshots FOLDER`.

For a look at any view: `python -m tools.screenshots FOLDER NAME 80x24 KEY...`, then `rsvg-convert`.
"""

import asyncio
import re
import sys
from pathlib import Path

from gputop.demo.feed import demo_monitor
from gputop.model.settings import Settings
from gputop.tui.app import GputopApp

PICTURES = {
    "nodes": ((150, 40), ()),
    "node": ((132, 38), ("enter",)),
    "map": ((132, 38), ("8",)),
    "fix": ((120, 34), ("7", "end", "up", "f")),
    "past": ((132, 38), ("@", *"03:08", "enter", "/", *"infer-02", "enter", "enter")),
}


async def draw(path, size, keys):
    async with demo_monitor(Settings()) as monitor:
        await monitor.settled()
        app = GputopApp(monitor)
        async with app.run_test(size=size, notifications=True) as pilot:
            await pilot.pause(2)  # For the alerts, and the pods' CPU and RAM.
            for key in keys:
                await pilot.press(key)
                await pilot.pause(0.3)
            await pilot.pause(0.3)
            svg = app.export_screenshot(title="gputop --demo (simulated data)", simplify=True)
    # Rich's template fetches a font from the web.
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(svg.replace("Fira Code,", "DejaVu Sans Mono, Menlo, Consolas,"))


if __name__ == "__main__":
    folder, *one = sys.argv[1:]
    pictures = {one[0]: (tuple(map(int, one[1].split("x"))), one[2:])} if one else PICTURES
    for name, (size, keys) in pictures.items():
        asyncio.run(draw(Path(folder) / f"{name}.svg", size, keys))
