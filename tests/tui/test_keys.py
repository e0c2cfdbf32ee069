"""Remapped keys, and keys that arrive faster than the screen is drawn."""

import pytest

from gputop.tui.keymap import all_bindings, help_lines, read_keymap
from gputop.tui.keys import MAIN_KEYS, key
from gputop.util.errors import InputError
from tests.lab.processes import eventually
from tests.tui.driving import screen, send_keys


async def test_a_remapped_key_acts_and_shows_and_the_old_one_does_nothing(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "keys: {drain: X, view.pods: F5, back: h, dialog.close: Ctrl-G}"
    )
    async with screen((160, 60), demo=True, config=str(config)) as driver:
        await driver.sees("X drain", "f5 pods")
        await driver.press("r", "2")
        assert (len(driver.app.screen_stack), driver.app.page.id) == (1, "nodes")
        await driver.press("X")
        await driver.sees("Drain desk-01", "ctrl+g close")
        await driver.press("ctrl+g", "f5", "/", *"chat", "enter")
        await driver.sees("/chat", "serving/chat")
        await driver.press("h", "?")
        await driver.sees("X ", " drain", on="Cordon nodes and evict")
        assert not driver.app.page.query_text


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("X", "X"),
        ("Shift+X", "X"),
        ("Ctrl + D", "ctrl+d"),
        ("ctrl-d, F5", "ctrl+d,f5"),
        (",", "comma"),
        ("#", "number_sign"),
    ],
)
def test_keys_as_people_write_them(written, read):
    assert read_keymap({"drain": written}) == {"drain": read}


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ({"drian": "X"}, "no entry 'drian'. Did you mean 'drain'"),
        ({"drain": "banana"}, "keys.drain: 'banana' is not a key"),
        ({"drain": ""}, "keys.drain: '' is not a key"),
        ({"drain": "j"}, "'j' to both drain and down"),
        ({"drain": "?"}, "'\\?' to both drain and help"),
        ({"drain": "Return"}, "to both drain and open"),
        ({"drain": "ctrl+q"}, "to both drain and a fixed key"),
        ({"logs.follow": "p"}, "'p' to both logs.previous and logs.follow"),
        ({"fix": "1", "view.nodes": "0"}, "'1' to both fix and a fixed key"),
    ],
)
def test_a_bad_setting_names_its_cause(setting, says):
    with pytest.raises(InputError, match=says):
        read_keymap(setting)


def test_settings_that_use_the_guards_keys_for_something_else_still_hold():
    keymap = read_keymap({"drain": "0", "logs": "Z,f2"})
    assert (keymap.pop("drain"), keymap.pop("logs"), keymap["view.guard"]) == ("0", "Z,f2", "f3")
    assert sorted(keymap.values()) == ["f3", "f4"]


def test_any_new_default_key_yields_to_a_setting_that_uses_it_in_the_same_place(monkeypatch):
    monkeypatch.setitem(MAIN_KEYS, "new", key("X,f2", "new", "new", "Do something new"))
    assert read_keymap({"drain": "X"}) == {"drain": "X", "new": "f2"}
    assert read_keymap({"drain": "X,f2"}) == {"drain": "X,f2", "new": "f3"}
    assert read_keymap({"logs.follow": "X"}) == {"logs.follow": "X"}


def test_a_binding_has_the_same_keys_wherever_it_is_active():
    keys = {}
    for binding in all_bindings():
        keys.setdefault(binding.id, set()).update(binding.key.split(","))
    for same in (
        ("nodes.wide", "pods.wide", "node.wide"),
        ("pods.graphs", "node.graphs"),
        ("filter", "pager.search"),
    ):
        assert len({frozenset(keys[id]) for id in same}) == 1, same
    for binding in MAIN_KEYS.values():
        assert keys[binding.id] == set(binding.key.split(","))


def test_no_two_default_keys_clash_and_keys_can_be_swapped():
    defaults = {binding.id: binding.key for binding in all_bindings() if binding.id}
    assert read_keymap(defaults | {"cordon": "u", "uncordon": "c"})["cordon"] == "u"


def test_the_help_lists_every_binding_whole():
    listed = {line[-1].text for line in help_lines(74) if line}
    assert {binding.id for binding in all_bindings() if binding.id} <= listed


async def test_a_burst_of_keys_runs_in_order():
    async with screen(demo=True) as driver:
        send_keys(driver.app, "2", "slash", *"rank", "enter", "down", "e")
        preview = await eventually(lambda: getattr(driver.app.screen, "preview", None))
        assert driver.app.page.query_text == "rank"
        assert preview.title == f"Evict {driver.app.page.table.rows[1].use.key}"
        assert len(driver.app.screen_stack) == 2


async def test_no_main_key_acts_under_a_dialog():
    async with screen(demo=True) as driver:
        await driver.press("d", "c", "2", "ctrl+p", "x")
        assert (len(driver.app.screen_stack), driver.app.page.id) == (2, "nodes")
        await driver.press("q")
        assert (len(driver.app.screen_stack), driver.app.return_code) == (1, None)
