import itertools
import json

import msgspec
import pytest
from textual import events

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from tests.cases import CASES
from tests.lab.exporter import Exporter
from tests.lab.processes import eventually
from tests.lab.tools import repeats
from tests.tui.driving import screen

SIZES = [(80, 24), (200, 50)]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "1")


def names(user):
    return [row.view.name for row in user.app.page.table.rows]


@pytest.mark.parametrize("size", repeats(SIZES))
async def test_every_view_by_its_key(size):
    async with screen(size, demo=True) as user:
        await user.sees("DEMO", "simulated", "1 OOM kill", "2 Pending", "Cordoned", "desk-01 · GPU 0")
        await user.sees("full in about", on="✗ desk-01")
        await user.sees("GPU", "VRAM", "ENC", on="NODE")
        await user.press("enter")
        await user.sees("SLICES ■0", "100%┤", "-10m", "ml/embed", "over budget")
        await user.press("right")
        await user.sees("desk-01 · GPU 1", "vdi/desk-0", without="ml/embed")
        await user.press("n")
        await user.sees("gputop why node/desk-01")
        await user.press("escape", "t")
        await user.sees("PID", "Xwayland", "v graphs", "W wide")
        assert user.app.page.cursor_object().kind == "node"
        await user.press("escape", "2")
        await user.sees("GPU", "BUDGET", "ENC", on="NODE")
        await user.press("3")
        await user.sees("serving 17 17", on="serving")
        await user.press("down", "enter")
        await user.sees("/lab/", "lab/notebook-idle", without="vdi/")
        await user.press("4", "down", "down")
        await user.sees("Utilisation", "✗ missed", "OFFENDER", "lab/notebook-busy")
        await user.press("5")
        await user.sees("5 pending", "lab/notebook-new", "Insufficient")
        await user.press("6")
        await user.sees("XID 79", "✗ XID")
        await user.press("/", *"XID train", "enter")
        await user.sees("application fault")
        await user.press("enter")
        await user.sees("train-02 · GPU 3")
        await user.press("8")
        await user.sees("VRAM by pool", "a cell is a GPU", "train (12)", "✗93%")


async def test_the_demo_shows_an_idle_holder_and_a_pod_without_a_slice_and_changes():
    async with screen(demo=True) as user:
        await user.press("/", *"lab-01", "enter")
        await user.sees("idle for", on="▨ lab/notebook-idle")
        await user.sees("holds no slice", on="· lab/camera")
        first = user.line("lab/notebook-busy")
        await eventually(lambda: user.line("lab/notebook-busy") != first)


async def test_columns_are_dropped_in_a_fixed_order():
    async with screen((200, 30), demo=True) as user:
        seen = []
        for width in (200, 124, 100, 88, 80):
            await user.pilot.resize_terminal(width, 30)
            await user.pilot.pause()
            seen.append(set(user.line("NODE").split()))
    assert all(narrow <= wide for wide, narrow in itertools.pairwise(seen))
    assert seen[0] - seen[-1] == {"WATTS", "TEMP", "NVENC", "GPUS", "STATE", "POOL", "DRIVER"}


async def test_the_cursor_stays_on_its_node_through_sorts_and_refreshes_and_unknown_sorts_last():
    async with screen(demo=True) as user:
        await user.press("down", "down", *"sssss")
        await user.sees("GPU▼")
        assert set(names(user)[-2:]) == {"train-mig", "vm-pass"}
        await user.press("S")
        ratios = [row.load.utilization_ratio for row in user.app.page.table.rows]
        assert ratios == sorted(ratios, key=lambda ratio: 2 if ratio is None else ratio)
        assert set(names(user)[-2:]) == {"train-mig", "vm-pass"}
        fleet = user.app.fleet
        await eventually(lambda: user.app.fleet.nodes[0] is not fleet.nodes[0])
        assert ("desk-03" in user.line("▸"), user.app.selection().nodes) == (True, ("desk-03",))


@pytest.mark.parametrize("page", "123")
@pytest.mark.parametrize("moved", [False, True])
async def test_the_cursor_starts_at_the_top_whichever_node_arrives_first_unless_it_was_moved(page, moved):
    async with screen(demo=True) as user:
        whole = user.app.fleet

        async def arrive(nodes, loading):
            fleet = msgspec.structs.replace(whole, nodes=nodes, loading=loading)
            user.app.monitor.fleet = lambda: fleet
            await eventually(lambda: user.app.fleet is fleet)

        await user.press(page)
        table = user.app.page.table
        await arrive((), loading=True)
        await arrive((whole.by_name["train-02"],), loading=True)
        await user.pilot.resize_terminal(150, 40)
        if moved:
            await user.press("end")
        early = table._key(table.current)
        await arrive(whole.nodes, loading=False)
        top = table._key(table.rows[0])
        assert top != early
        assert table._key(table.current) == (early if moved else top)


async def test_every_column_of_every_view_sorts():
    async with screen((200, 50), demo=True) as user:
        for keys in (["1"], ["enter"], ["t"], *"23456"):
            await user.press(*keys)
            table, columns = user.app.page.table, []
            while table.sorted_by not in columns:
                columns.append(table.sorted_by)
                table.action_next_sort()
                ranks = [rank for row in table.rows if (rank := table.sorted_by.order(row)) is not None]
                assert ranks == sorted(ranks, reverse=table.descending)
            assert len(columns) > 4


async def test_filter_by_words_or_labels_and_marks_that_it_hides_are_not_acted_on():
    async with screen(demo=True) as user:
        await user.press("space", "space")
        await user.sees("2 marked", "●")
        assert user.app.selection().nodes == ("desk-01", "desk-02")
        await user.press("/", *"pool=infer", "enter")
        assert (names(user), len(user.app.selection().nodes)) == (["infer-01", "infer-02"], 1)
        await user.press("escape", "/", *"cordoned", "enter")
        assert (names(user), len(user.app.screen_stack)) == (["desk-02"], 1), (
            "typing c, r and e opens nothing"
        )
        await user.press("/", *"[/x]", "enter")
        await user.sees("Nothing matches [/x]")
        await user.press("escape", "escape")
        await user.sees("desk-01", without="marked")


async def test_the_mouse_moves_sorts_opens_and_changes_the_view():
    async with screen((160, 70), demo=True) as user:

        async def click(part, times=1):
            y = next(y for y, line in enumerate(user.lines()) if part in line)
            await user.pilot.click(offset=(user.lines()[y].index(part) + 1, y), times=times)

        # Rows that are sorted by a live value would move between locating one and clicking it.
        await user.press("p")
        await click("infer-01")
        await user.sees("infer-01 · GPU 0")
        await click("TEMP")
        await user.sees("TEMP▼")
        await click("lab-gke", times=2)
        await user.sees("SLICES ■0", "lab-gke · GPU 0")
        await click("6 events")
        await user.sees("XID 31")


@pytest.mark.parametrize("gone", [False, True])
async def test_a_double_click_opens_only_the_row_of_its_first_click_when_the_rows_move(gone):
    async with screen(demo=True) as user:
        await user.press("p")
        table = user.app.page.table
        assert names(user)[:2] == ["desk-01", "desk-02"]
        first, second, *rest = table.rows

        def click(chain):
            table.on_click(events.Click(table, 5, 1, 0, 0, 1, False, False, False, chain=chain))

        click(1)
        table.show([second, *rest] if gone else [second, first, *rest])
        click(2)
        await user.pilot.pause()
        opened = user.app.page.cursor_node() if user.app.page.id == "node" else None
        assert opened == (None if gone else "desk-01")


async def test_help_palette_pause_and_theme():
    async with screen((80, 24), demo=True) as user:
        await user.press("?")
        await user.sees("Keys", "Show map", "view.nodes")
        await user.press("escape", ":", *"Show ev")
        await user.sees("Show events")
        await user.press("enter")
        await user.sees("XID 31")
        await user.press("p", "T")
        await user.sees("PAUSED")
        held, read_at = user.app.fleet, user.app.monitor.fleet().nodes[0].read_at
        await eventually(lambda: user.app.monitor.fleet().nodes[0].read_at > read_at + 0.5)
        assert (user.app.fleet is held, user.app.current_theme.dark) == (True, False)
        await user.press("p")
        await eventually(lambda: user.app.fleet is not held)


async def test_a_namespace_narrows_the_pods_and_not_the_counts():
    async with screen(demo=True, namespace="vdi") as user:
        await user.sees("-n vdi", "11/16", "vdi/desk-1", without="■ ml/embed")


async def test_switching_context_shows_the_other_cluster_and_drops_the_marks():
    files = {
        f"{name}.json": str(CASES / "nodes" / f"{name}.json") for name in ("hami-split", "unhealthy-slices")
    }
    options = {"contexts": list(files), "connect": lambda name: build_monitor(Options(objects=files[name]))}
    async with screen(objects=files["hami-split.json"], app_options=options) as user:
        await user.press("space", "x")
        await user.sees("CONTEXT", "▸ hami-split.json")
        await user.press("down", "enter")
        await user.sees("unhealthy-slices.json", "gpu-24a", "allocation only", without="gpu-29")
        assert user.app.page.table.marks == set()


async def test_a_silent_node_goes_stale_and_comes_back(tmp_path):
    with Exporter(tmp_path, "--demo") as exporter:
        async with screen(exporter=(exporter.url,)) as user:
            await user.sees("DEMO", "exporters 1 of 1", "desk-01")
            exporter.stop()
            await user.sees("~ desk-01", "Stale", "Cannot read", "GPU use unknown")
            await user.press("!")
            await user.sees("Notices", "Check the address")
            await user.press("escape")
            with Exporter(tmp_path, "--demo", port=exporter.port):
                await user.sees("exporters 1 of 1", without="Stale")


async def test_text_from_outside_is_neither_markup_nor_a_terminal_control(tmp_path):
    nasty = "[/x][@click=app.quit]\x1b[2J"
    objects = json.loads((CASES / "nodes/shared-rename-pending.json").read_text())
    objects["items"][0]["metadata"]["labels"]["nvidia.com/gpu.product"] = nasty
    objects["items"][1]["metadata"]["name"] = "[/y]\x1b[2J"
    objects["items"][-1]["status"]["conditions"][0]["message"] = nasty
    (tmp_path / "[b]objects").write_text(json.dumps(objects))
    async with screen(objects=str(tmp_path / "[b]objects")) as user:
        await user.sees("[b]objects", "[/y]\ufffd[2J")
        for key in ("enter", *"23465"):
            await user.press(key)
            assert "\x1b" not in user.text()
        await user.sees("[/x][@click=app.quit]\ufffd[2J")


async def test_without_colour_the_symbols_still_show_the_state(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with screen((80, 24), demo=True) as user:
        await user.sees("▸ ✗ desk-01", "✗ infer-01", "✗ 1 OOM kill")
        colours = {
            segment.style.color
            for strip in user.app.screen._compositor.render_strips()
            for segment in strip
            if segment.style
        }
        assert all(
            colour is None or colour.triplet is None or len(set(colour.triplet)) == 1 for colour in colours
        )
