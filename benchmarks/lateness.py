"""How often bounds fail when outcomes come late or never, against an adversary that uses that.

It also measures how much a delay slows an audit's alarm.
"""

import heapq

import numpy as np

import omm_dsl as omm

CALIBRATED = """
    set P = grid(0, 1, 4)
    action p: P
    outcome y: [0, 1]
    require honest[v in P] when p == v: mean(y) == mean(p) within 0.125
"""
# The least and the most rounds by which an outcome is late, and the share that is lost.
DELAYS = {
    "none": (0, 0, 0.0),
    "1": (1, 1, 0.0),
    "10": (10, 10, 0.0),
    "100": (100, 100, 0.0),
    "random": (0, 100, 0.0),
    "lost": (10, 10, 0.1),
}
SEEDS = 100
ROUNDS = 2000


def exploit(learner: omm.Learner, kind: str, rounds: int, seed: int) -> omm.Certificate:
    """Push each forecast further the way that it is already wrong, hidden outcomes included."""
    least, most, lost = DELAYS[kind]
    random = np.random.default_rng(seed)
    gaps = dict.fromkeys(np.linspace(0, 1, 5).tolist(), 0.0)
    due: list[tuple[int, int, int | None]] = []
    for t in range(rounds):
        play = learner.act(id=t)
        strategy = play.strategy.items()
        harm = [sum(x * (gaps[p] + y - p) ** 2 for p, x in strategy) for y in (0, 1)]
        y = int(harm[1] > harm[0])
        is_lost = random.random() < lost
        if not is_lost:
            gaps[play.action["p"]] += y - play.action["p"]
        heapq.heappush(due, (t + random.integers(least, most + 1), t, None if is_lost else y))
        while due and due[0][0] <= t:
            _, name, outcome = heapq.heappop(due)
            if outcome is None:
                learner.abandon(name)
            else:
                learner.update(name, {"y": outcome})
    return learner.certificate()


def alarm_round(delay: int, seed: int) -> int | None:
    """The round of an audit's alarm, on a rate that must be 0.9 and is really 0.8."""
    spec = omm.loads("action a: bool\noutcome y: bool\nrequire right: mean(a == y) == 0.9")
    rounds = 50_000
    log = {"a": np.ones(rounds, bool), "y": np.random.default_rng(seed).random(rounds) < 0.8}
    return spec.audit(log, delay=delay).certificate.alarm


def main() -> None:
    for delay in (0, 10, 100):
        median = np.median([alarm_round(delay, seed) for seed in range(5)])
        print(f"With a delay of {delay}, the median alarm is in round {median:,.0f}")
    print(f"Of {SEEDS} runs of {ROUNDS:,} rounds: those that failed, and the most of a bound used")
    for name, text in (("plain", CALIBRATED), ("prefer", f"{CALIBRATED}\nprefer (p - 0.25)^2")):
        spec = omm.loads(text)
        for kind in DELAYS:
            runs = [exploit(spec.learner(seed=k), kind, ROUNDS, k) for k in range(SEEDS)]
            failed = sum(not (run.holds and run.guaranteed) for run in runs)
            used = max(entry.used for run in runs for entry in run.results)
            print(f"{name:8} delay {kind:8} {failed:4} {used:6.2f}", flush=True)


if __name__ == "__main__":
    main()
