"""The page of questions: its commands run on the demo, and answer as it says."""

import re
import shlex
from pathlib import Path

import pytest

from tests.advice.objects import invoke

PAGE = (Path(__file__).parents[2] / "docs/questions.md").read_text()
COMMANDS = {int(number): words for number, words in re.findall(r"^\| (\d+) .*`gputop (.*)` \|$", PAGE, re.M)}
ANSWERS = {
    (1, 5, 6, 12): ("Cards and slices of each node", "SELECTED BY", "pod lab/camera", "0 errors"),
    (2,): ("held back by VRAM", "grows by 660 MiB/min", "reserved"),
    (3,): ("ask for nvidia.com/gpu in place of", "is cordoned"),
    (4,): ("FPS", "NVENC sessions at 7 of the machine's 8"),
    (7,): ("XID 31 (memory page fault; class application)",),
    (8,): ("will be Pending", "streaming now"),
    (9,): ("BEFORE", "is streaming"),
    (11,): ("more sessions fit", "desk-03 lost", "GUIDELINE"),
}


@pytest.mark.parametrize("numbers", ANSWERS, ids=str)
def test_the_command_answers_its_questions(numbers):
    [command] = {COMMANDS[number] for number in numbers}
    done = invoke(*shlex.split(command))
    assert (done.exit_code, [part for part in ANSWERS[numbers] if part not in done.stdout]) == (0, [])
