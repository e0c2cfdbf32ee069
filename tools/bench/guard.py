"""A simulated day on the real scheduler, without the guard and with it.

It takes 50 minutes. SEEDS picks others than 1, 2 and 3, LOAD scales the logins, and HOUR sets the pace.
"""

import itertools
import os
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tools.bench.guard_fleet import GPU_GIB, INTERVAL, START_SECONDS, GuardedFleet
from tools.bench.measure import report

NODES, GPUS = 20, 2
HOUR = float(os.environ.get("HOUR", 60))
"""The real seconds in an hour of the day. The guard and the exporters keep their real intervals."""
LOGINS_PER_HOUR = (4, 4, 4, 4, 4, 6, 9, 22, 40, 40, 40, 40, 36, 40, 40, 40, 32, 22, 14, 9, 7, 5, 4, 4)
BURST_HOUR, BURST_LOGINS, BURST_SECONDS = 11, 45, 3
LOAD = float(os.environ.get("LOAD", 1))
SETTINGS = {"budgets": {"suspend_repeat_offenders": True}}
LEAK_GIB_PER_HOUR = 6


class CountingFleet(GuardedFleet):
    speed = 3600 / HOUR

    def __init__(self, *arguments):
        self.counts, self.peak_fill = Counter(), 0
        super().__init__(*arguments)

    def on_bound(self, session, node, card, now):
        self.counts["sessions placed"] += 1
        self.counts["placed on a faulty node"] += any(each.xid for each in self.cards[node])
        if not (card.xid or card.has_room(session.gib, now)):
            self.counts["placed on a GPU without room"] += 1
            others = (other for each in self.cards[node] for other in each.sessions.values())
            self.counts["  of those, within 3 s of another on the node"] += any(
                now - other.bound_at < START_SECONDS + INTERVAL for other in others
            )
            self.counts["  of those, in the burst"] += "-burst" in session.name

    def on_evicted(self, session, card):
        if session.streams:
            self.counts["streams evicted from a faulty GPU" if card.xid else "healthy streams evicted"] += 1

    def on_tick(self, seconds, now):
        working = [card for cards in self.cards.values() for card in cards if not card.xid]
        self.counts["seconds at full VRAM"] += seconds * sum(card.full_since is not None for card in working)
        healthy = [
            card for cards in self.cards.values() if not any(each.xid for each in cards) for card in cards
        ]
        fill = round(100 * sum(card.used_gib for card in healthy) / (GPU_GIB * len(healthy)))
        self.peak_fill = max(self.peak_fill, fill)
        if self.pending:
            waiting = sum(any(card.has_room(gib, now) for card in healthy) for gib in self.pending.values())
            self.counts["seconds Pending while a GPU had room"] += seconds * waiting


def day(fleet, seed):
    """Return what happens, each with its time in seconds. It depends on the seed alone."""
    chance, numbers, events = random.Random(seed), itertools.count(), []

    def session(at, prefix="s"):
        key = f"{prefix}{next(numbers)}"
        workload, gib, streams = chance.choices(
            [("office", 1.5, True), ("cad", 4, True), (f"notebook-{key}", chance.uniform(2, 8), False)],
            weights=(45, 30, 25),
        )[0]
        gib *= chance.uniform(0.9, 1.1)
        events.append((at, lambda: fleet.log_in(workload, key, gib, streams=streams)))
        events.append((at + chance.uniform(1, 7) * HOUR, lambda: fleet.log_out(workload, key)))

    for hour, logins in enumerate(LOGINS_PER_HOUR):
        for _ in range(round(LOAD * logins)):
            session((hour + chance.random()) * HOUR)
    for _ in range(round(LOAD * BURST_LOGINS)):
        session(BURST_HOUR * HOUR + chance.uniform(0, BURST_SECONDS), "burst")
    first, second = chance.sample(sorted(fleet.cards), 2)
    events += [
        (8 * HOUR, lambda: fleet.log_in("leaker", "leak", 2, leak=LEAK_GIB_PER_HOUR / HOUR)),
        (10 * HOUR, lambda: fleet.fail(first, 79)),
        (14 * HOUR, lambda: fleet.fail(second, 48)),
        (24 * HOUR, lambda: None),
    ]
    return sorted((event for event in events if event[0] <= 24 * HOUR), key=lambda event: event[0])


def run_day(folder, seed, settings, delay):
    time.sleep(delay)  # Control planes that all start at once would starve each other.
    folder.mkdir(parents=True)
    with (
        CountingFleet(folder, NODES, GPUS, seed) as fleet,
        fleet.guard(settings) if settings else nullcontext(),
    ):
        began = time.monotonic()
        for at, happen in day(fleet, seed):
            time.sleep(max(began + at - time.monotonic(), 0))
            happen()
        with fleet.lock:
            return Counter(fleet.counts) + Counter({"peak VRAM in percent": fleet.peak_fill})


def run_days(folder, settings):
    """Run a day for each seed at once, and return the sums."""
    seeds, sums = [int(seed) for seed in os.environ.get("SEEDS", "1 2 3").split()], Counter()
    with ProcessPoolExecutor(len(seeds)) as pool:
        runs = [
            pool.submit(run_day, folder / str(seed), seed, settings, 12 * number)
            for number, seed in enumerate(seeds)
        ]
        for seed, done in zip(seeds, runs, strict=True):
            sums.update(done.result())
            counts = {key: round(count) for key, count in done.result().items()}
            print(f"  seed {seed}, {'with' if settings else 'without'} the guard: {counts}", flush=True)
    return sums


def run(folder):
    alone, guarded = run_days(folder / "alone", None), run_days(folder / "guarded", SETTINGS)
    goals = {
        "sessions placed": {},
        "placed on a GPU without room": {"most_ratio": 0.1},
        "  of those, within 3 s of another on the node": {},
        "  of those, in the burst": {},
        "seconds at full VRAM": {"most_ratio": 0.1},
        "placed on a faulty node": {"most_ratio": 0.1},
        "streams evicted from a faulty GPU": {},
        "healthy streams evicted": {"most": 0},
        "seconds Pending while a GPU had room": {"most": 0},
    }
    print("  With the guard; the peer is the scheduler alone:")
    for what, goal in goals.items():
        has_goal = alone[what] or "most" in goal
        report(what, guarded[what], "", peer=alone[what] or None, **goal if has_goal else {})
