"""Run the TUI in a test, and read it as a person would."""

from contextlib import asynccontextmanager

from textual import events
from textual.keys import key_to_character

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.cli.past import require_past, time_in
from gputop.tui.app import GputopApp
from tests.lab.processes import eventually


def send_keys(app, *keys):
    """Queue keys all at once, as a paste or a slow connection delivers them."""
    for key in keys:
        app.post_message(events.Key(key, key_to_character(key)))


class Driver:
    """Presses keys in a running TUI and reads what it displays."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    def text(self):
        return "\n".join(self.lines())

    def line(self, part):
        """Return the first line that contains `part`, with each run of spaces collapsed."""
        return next((" ".join(line.split()) for line in self.lines() if part in line), "")

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def confirm(self):
        """Wait until the preview can be confirmed, and confirm it."""
        await eventually(lambda: not self.app.screen.query_one("#confirm").disabled)
        await self.press("tab", "enter")

    async def sees(self, *parts, on="", without=None):
        """Wait until all `parts` show: anywhere, or on the first line that has `on`."""

        def shown():
            text = self.line(on) if on else self.text()
            assert all(part in text for part in parts), self.text()
            assert without is None or without not in text, self.text()
            return True

        await eventually(shown)


@asynccontextmanager
async def screen(size=(160, 45), app_options=None, **flags):
    """Run the TUI and yield a `Driver`. `flags` are those of `Options`.

    Set GPUTOP_INTERVAL to make it follow changes faster.
    """
    options = Options(**flags)
    async with build_monitor(options) as monitor:
        at = await time_in(require_past(monitor), options.at) if options.is_past else None
        app = GputopApp(monitor, flags.get("namespace"), at=at, **(app_options or {}))
        async with app.run_test(size=size, notifications=True) as pilot:
            await eventually(lambda: not app.fleet.loading)
            await pilot.pause()
            yield Driver(pilot)
