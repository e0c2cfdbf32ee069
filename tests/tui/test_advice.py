import json

import pytest

from gputop.tui.advice.dialog import AdviceDialog
from tests.advice.objects import node, pod, saved
from tests.advice.waiting import KUEUE, QUEUED, condition, kueue_workload, owner
from tests.lab.tools import repeats
from tests.tui.driving import screen


@pytest.mark.parametrize("size", repeats([(80, 24), (200, 50)]))
async def test_each_advice_dialog_opens_by_its_key_scrolls_and_closes(size):
    async with screen(size, demo=True) as user:
        await user.press("D")
        await user.sees("gputop doctor", "DEMO", "error: node job-01")
        await user.press("end")
        await user.sees(" errors, ")
        await user.press("escape", "A")
        await user.sees("gputop advise", "slices free", "RTX 4090")
        await user.press("q", "R")
        await user.sees("gputop report", "DEMO", "NAMESPACE", "HELD")
        await user.press("q", "5", "down", "w")
        await user.sees("gputop why lab/notebook-new", "request nvidia.com/gpu instead of")
        await user.press("r")
        await user.sees("Smallest change")
        await user.press("q")
        assert user.app.is_running
        assert not isinstance(user.app.screen, AdviceDialog)


async def test_outside_text_stays_text(tmp_path):
    message = "[/bold] [@click=app.quit]x \x1b[31m"
    pending = pod(
        "p", status={"phase": "Pending", "conditions": [{"type": "PodScheduled", "message": message}]}
    )
    file = tmp_path / "objects.json"
    file.write_text(json.dumps([node("n", capacity=0), pending]))
    async with screen(objects=str(file)) as user:
        await user.press("5", "w")
        await user.sees("The scheduler says: [/bold] [@click=app.quit]x \ufffd[31m", without="\x1b")


async def test_why_names_the_queue_of_a_gated_pod(tmp_path):
    gated = pod("p", meta=QUEUED, spec={"schedulingGates": [{"name": f"{KUEUE}/admission"}]})
    workload = kueue_workload(owner("Pod", "p", "v1"), condition("QuotaReserved", "False", "", "no quota"))
    async with screen((120, 40), objects=str(saved(tmp_path, node("n"), gated, workload))) as user:
        await user.press("5", "w")
        await user.sees("Pending in Kueue's queue research", "Kueue says: no quota", "wait for Kueue")
