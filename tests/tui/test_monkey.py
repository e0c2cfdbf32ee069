"""Random keys, clicks and resizes on the demo. They arrive in bursts, as they do over a slow connection."""

import gc
import random
import weakref

import pytest
from textual import events

from gputop.tui.keymap import all_bindings
from tests.lab.processes import eventually
from tests.tui.driving import screen, send_keys

KEYS = sorted({key for binding in all_bindings() for key in binding.key.split(",")} | {"backspace", "tab"})
SIZES = [(80, 24), (132, 38), (200, 50), (40, 12), (12, 5), (1, 1)]
BURSTS = 32
OPENERS = ["2l", "2d", "2y", "2w", "2z", "1r", "8L", "1?"]
"""A view and a key that open each kind of dialog, which chance alone would often miss."""


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(60 if metafunc.config.getoption("--sweep") else 1))


def send_mouse(app, kinds, x, y):
    for kind in kinds:
        app.post_message(kind(None, x, y, 0, 0, 1, False, False, False, screen_x=x, screen_y=y))


CLICK = (events.MouseDown, events.MouseUp)
GESTURES = [CLICK, CLICK, CLICK * 2, (events.MouseScrollDown,), (events.MouseScrollUp,), (events.MouseMove,)]


def send_something(app, chance):
    roll = chance.random()
    if roll < 0.22:
        send_mouse(
            app, chance.choice(GESTURES), chance.randrange(app.size.width), chance.randrange(app.size.height)
        )
    elif roll < 0.34:
        send_keys(app, "escape")
    elif roll < 0.42:
        send_keys(app, chance.choice(["tab", "enter"]))
    else:
        send_keys(app, chance.choice(KEYS))


@pytest.mark.long
async def test_the_tui_survives_random_input(seed, monkeypatch):
    chance = random.Random(seed)
    async with screen((100, 30), demo=True) as driver:
        app, shown = driver.app, set()
        with monkeypatch.context() as patch:
            patch.setattr(app, "exit", lambda *_, **__: None)

            async def is_back_on_the_main_screen():
                await driver.press("ctrl+c", "escape")
                return len(app.screen_stack) == 1 or app.return_code

            openers = iter(OPENERS)
            for burst in range(BURSTS):
                if burst % (BURSTS // len(OPENERS)) == 0:
                    await eventually(is_back_on_the_main_screen)
                    page, opener = next(openers)
                    await driver.press("N", page, "escape", opener)
                    shown.add(type(app.screen).__name__)
                if chance.random() < 0.08:
                    await driver.pilot.resize_terminal(*chance.choice(SIZES))
                for _ in range(chance.randint(1, 12)):
                    send_something(app, chance)
                await driver.pilot.pause(0)
                assert app.return_code is None, "The TUI has crashed."
            await driver.pilot.resize_terminal(100, 30)
            await eventually(is_back_on_the_main_screen)
        await driver.press("escape", "N", "4")
        await driver.sees("TARGET", "4 targets")
        assert shown >= {"LogsDialog", "ObjectDialog", "AdviceDialog", "ActionDialog", "Picker", "TextDialog"}


async def test_a_double_click_outside_the_palette_closes_only_the_palette():
    async with screen((100, 30), demo=True) as driver:
        await driver.press(":")
        send_mouse(driver.app, CLICK * 2, 2, 0)
        await eventually(lambda: len(driver.app.screen_stack) == 1)
        await driver.press("4")
        await driver.sees("TARGET")


@pytest.fixture
def _no_automatic_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_automatic_collections")
async def test_closed_dialogs_are_freed():
    dialogs = weakref.WeakSet()
    async with screen((80, 24), demo=True) as driver:
        for _ in range(7):
            await driver.press("?")
            dialogs.add(driver.app.screen)
            await driver.press("escape")
        await eventually(lambda: len(dialogs) <= 3)
