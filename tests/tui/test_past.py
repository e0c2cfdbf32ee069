import asyncio

import pytest

from gputop.history.recording.reader import RecordedPast
from gputop.util.errors import GputopError
from gputop.util.times import local_time
from tests.advice.objects import node, saved
from tests.history.moments import START, moment, record, view
from tests.lab.processes import eventually
from tests.tui.driving import screen, send_keys


@pytest.fixture
def recording(tmp_path):
    """Ten minutes. A leaker fills the GPU at 200 s, and is gone at 300 s, when the node is cordoned."""

    def at(seconds):
        pods = {"desk": 2} | ({"leaker": 1 + seconds / 10} if seconds < 300 else {})
        full = max(seconds - 200, 0) if seconds < 300 else 0
        return moment(
            START + seconds,
            view("a", START + seconds, pods, cordoned=seconds >= 300, nearly_full_seconds=min(full, 100)),
        )

    return str(record(tmp_path / "r", map(at, range(0, 601, 10))))


async def test_keys_step_scrub_jump_play_and_return(recording):
    async with screen(replay=recording) as user:

        async def reaches(seconds, *keys):
            await user.press(*keys)
            await user.sees(local_time(START + seconds), "PAST")

        await reaches(600)
        await reaches(590, "[")
        await reaches(560, "{")
        await reaches(310, "<")
        await reaches(210, "<")
        await user.sees("ns/leaker")
        await user.press("<")
        await user.sees("The timeline has no earlier event.")
        await reaches(310, ">")
        await user.sees("ns/desk", without="ns/leaker")
        await reaches(120, "@", *"8m", "enter")
        send_keys(user.app, *["right_square_bracket"] * 3, "right_curly_bracket", "left_square_bracket")
        await reaches(170)
        await reaches(600, "N")
        await reaches(590, "[")
        await reaches(600, "P")
        await user.sees("before the end")
        await reaches(210, "6", "down", "@")
        await user.sees("Pods there at the time: ns/desk, ns/leaker", "VRAM is full")


async def test_a_click_on_the_bar_goes_to_that_time_and_the_graphs_end_there(recording):
    async with screen((160, 45), replay=recording) as user:
        await user.sees("▲")
        line = user.lines()[1]
        await user.pilot.click(offset=(line.index("▲"), 1))
        await eventually(lambda: abs(user.app.fleet.now - START - 200) < 6)
        await user.press("enter")
        await user.sees("─then", "ns/leaker")


async def test_the_past_takes_no_write_even_from_a_key_that_follows_at_once():
    async with screen(demo=True) as user:
        await user.press("space")
        send_keys(user.app, "left_square_bracket", "c")
        await user.sees("PAST", "the past is read-only", without="1 marked")
        for key in "curefzDARldy":
            await user.press(key)
            assert len(user.app.screen_stack) == 1, key
        await user.press("w")
        await user.sees("PAST: as it was at", "incident desk-02", without="suspend")
        await user.press("f", "l", "1")
        assert len(user.app.screen_stack) == 2
        await user.press("escape", "N")
        await user.sees("read 0 s ago", without="PAST")
        await user.press("c")
        await user.sees("Cordon")


async def test_no_dialog_of_the_present_opens_on_the_way_to_the_past():
    async with screen(demo=True) as user:
        send_keys(user.app, "left_curly_bracket", "w", "d")
        await user.sees("PAST")
        assert not [each for each in user.app.screen_stack[1:] if each._monitor is user.app.monitor]


async def test_a_moment_that_cannot_be_read_is_empty_and_one_on_its_way_is_dropped(recording, monkeypatch):
    async with screen(replay=recording) as user:

        async def fail(*_):
            raise GputopError("the disk is gone")

        monkeypatch.setattr(RecordedPast, "fleet_at", fail)
        await user.press("[")
        await user.sees("the disk is gone", "There is no data for this time.", without="ns/desk")
    async with screen(demo=True) as user:
        asked, released, past = asyncio.Event(), asyncio.Event(), user.app.monitor.feeds[0].past()
        real = past.fleet_at

        async def slow(at):
            asked.set()
            await released.wait()
            return await real(at)

        monkeypatch.setattr(past, "fleet_at", slow)
        await user.press("[")
        await asked.wait()
        await user.press("N")
        released.set()
        await user.press("]")
        await eventually(lambda: not user.app.travel.is_past)
        assert user.app.fleet.past is None


async def test_without_a_store_the_keys_say_what_is_needed(tmp_path):
    async with screen(objects=str(saved(tmp_path, node("n")))) as user:
        await user.press("[", "P", "6")
        await user.sees("The past comes from Prometheus", "Earlier events need --prometheus.", without="PAST")
