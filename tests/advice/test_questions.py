"""The commands in docs/questions.md run on the demo and give the answers that it describes."""

import re
import shlex
from pathlib import Path

import pytest

from tests.advice.objects import invoke

PAGE = (Path(__file__).parents[2] / "docs/questions.md").read_text()
COMMANDS = {int(number): words for number, words in re.findall(r"^\| (\d+) .*`gputop (.*)` \|$", PAGE, re.M)}
ANSWERS = {
    (1, 5, 6, 12): ("GPUs and slices per node", "SELECTED BY", "pod lab/camera", "GPU 1 is faulty"),
    (2,): ("limited by VRAM", "grows by 660 MiB/min", "reserved"),
    (3,): ("request nvidia.com/gpu instead of", "is cordoned"),
    (4,): ("FPS", "NVENC sessions at 7 of the node's 8"),
    (7,): ("XID 31 (memory page fault; class application)",),
    (8,): ("will be Pending", "streaming now"),
    (9,): ("BEFORE", "is streaming"),
    (10,): ("Pods with the most idle slice-hours", "lab/notebook-idle"),
    (11,): ("more sessions fit", "If desk-03 fails", "GUIDELINE"),
}


@pytest.mark.parametrize("numbers", ANSWERS, ids=str)
def test_the_command_answers_its_questions(numbers):
    [command] = {COMMANDS[number] for number in numbers}
    done = invoke(*shlex.split(command))
    assert done.exit_code == ("doctor" in command)  # The demo has a lost GPU, which is an error.
    assert [part for part in ANSWERS[numbers] if part not in done.stdout] == []
