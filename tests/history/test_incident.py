import re

from msgspec.structs import replace

from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet_events import action_event
from gputop.util.times import local_time
from tests.advice.objects import answer, invoke
from tests.history.moments import START, moment, record, view

HOSTILE = "[x](http://evil.example) <img src=x> | `a` @all\n# title\x1b[31m"


def incident_of(tmp_path, moments, *more):
    return "incident", "a", "--replay", record(tmp_path / "r", moments), *more


def test_a_pod_that_restarts_to_its_size_did_not_grow_and_a_leak_is_found_between_its_crashes(tmp_path):
    sizes = zip((9, 2, 5, 12, 1, 3), (4, 4, 0, 0, 4, 4), strict=True)
    moments = [
        moment(START + 5 * n, view("a", START + 5 * n, {"leaker": leak, "victim": own}))
        for n, (leak, own) in enumerate(sizes)
    ]
    [grower] = answer(*incident_of(tmp_path, moments))["grew"]
    assert (grower["pod"], grower["from_bytes"] >> 30, grower["to_bytes"] >> 30, grower["to_at"]) == (
        "ns/leaker",
        2,
        12,
        START + 15,
    )


def test_a_stream_that_slows_down_suffers_and_a_still_screen_does_not(tmp_path):
    def streaming(number, *rates):
        plain = view("a", START + number, {"slowed": 1, "still": 1})
        uses = tuple(
            replace(use, encoder_fps=rate) for use, rate in zip(plain.gpus[0].pods, rates, strict=True)
        )
        return moment(
            START + number,
            replace(plain, snapshot=replace(plain.snapshot, gpus=(replace(plain.gpus[0], pods=uses),))),
        )

    moments = [streaming(number, *((60, 60) if number < 10 else (12, 0))) for number in range(20)]
    [harm] = answer(*incident_of(tmp_path, moments))["suffered"]
    assert (harm["pod"], harm["kind"], harm["at"]) == ("ns/slowed", "frame_rate", START + 10)


def test_many_pods_share_one_layer_and_outside_text_stays_text(tmp_path):
    pods = {f"p{number}": 1 for number in range(19)} | {"<svg/onload=x>": 4}
    events = (action_event(START, "Cordoned", "a", "a", f"Cordoned ({HOSTILE}), by <b>"),)
    flags = incident_of(
        tmp_path, [moment(START + n, view("a", START + n, pods), events=events) for n in range(3)]
    )
    text, page = invoke(*flags).stdout, invoke(*flags, "-o", "html").stdout
    assert "+ other pods" in text
    assert r"\[x\](http:\//evil.example) \<img src=x\> \| \`a\` \@all \# title" in text
    assert "\x1b" not in text + page
    assert not [
        line for line in text.splitlines() if re.search(r"(?<!\\)<", line) and not line.startswith("    ")
    ]
    assert (page.isascii(), page.count("<polygon"), page.count("<svg")) == (True, 9, 1)
    assert not re.search(r"<script|<link|<img|<b>|href=|url\(", page)


def test_a_gpu_that_was_full_before_the_period_is_listed_and_a_pod_that_came_later_suffers(tmp_path):
    def at(seconds):
        pods = {"hog": 22, "desk": 1} | ({"late": 0.1} if seconds >= 500 else {})
        return moment(START + seconds, view("a", START + seconds, pods, nearly_full_seconds=seconds + 1))

    flags = "--at", START + 500, "--before", "1m"
    incident = answer(*incident_of(tmp_path, map(at, range(0, 600, 10)), *flags))
    assert [(event["kind"], event["at"]) for event in incident["events"]] == [("full", START - 1)]
    harms = {harm["pod"]: harm["at"] - START for harm in incident["suffered"]}
    assert (harms["ns/desk"], harms["ns/late"]) == (440, 500)


def test_a_time_before_the_recording_is_told_when_it_starts(tmp_path):
    moments = [moment(START + n, view("a", START + n, {"desk": 1})) for n in range(3)]
    gaps = answer(*incident_of(tmp_path, moments, "--at", START - 600))["gaps"]
    assert f"The data starts at {local_time(START)}." in gaps


def test_a_printed_command_keeps_its_time_whatever_the_pod_is_called():
    assert ClusterRef(at="03:12").command("gputop why ml/llm--attn") == "gputop --at 03:12 why ml/llm--attn"
