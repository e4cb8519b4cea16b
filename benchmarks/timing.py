"""Paired rounds: in each, every contender does the same new work once, and ratios are taken within the round."""

import gc
import signal
import time
from statistics import median

CAP = 2.0  # CPU seconds after which a run is stopped
FAR_BEHIND = 10  # times the fastest peer. A peer that is this slow in the first round sits out the others.


class Capped(BaseException):
    """Not an Exception, which the peers would swallow."""


def timed(run):
    """The CPU seconds that `run` takes, and what it returns."""

    def watch(*_):
        if time.process_time() - start > CAP:
            raise Capped

    start = time.process_time()
    signal.signal(signal.SIGALRM, watch)
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)  # a CPU timer would make process_time coarse
    gc.disable()
    try:
        start = time.process_time()
        out = run()
        return time.process_time() - start, out
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.enable()


def race(rounds, ours):
    """A row of results. Each of the `rounds` is a number of tokens, and for each contender a pair (run, check).

    `ours` names this library's contenders. The ratio is that of the slower of them to the fastest peer.
    """
    costs, status, lengths = {}, {}, []
    for number, (tokens, jobs) in enumerate(rounds):
        lengths.append(tokens)
        names = [name for name in jobs if status.setdefault(name, "ok") == "ok"]
        first = number % len(names)
        for name in names[first:] + names[:first]:
            seconds, status[name] = _attempt(*jobs[name])
            costs.setdefault(name, []).append(seconds / tokens * 1e6)
        if number == 0:
            peers = [name for name in names if name not in ours and status[name] == "ok"]
            best = min((costs[name][0] for name in peers), default=0)
            status |= {name: "once" for name in peers if costs[name][0] > FAR_BEHIND * best}
    if failed := [name for name in ours if status.get(name, "ok") != "ok"]:
        raise SystemExit(f"{failed[0]}: {status[failed[0]]}")
    return _row(costs, status, lengths, ours)


def _row(costs, status, lengths, ours):
    medians = {name: median(costs[name]) for name in costs}
    fastest = min((name for name in costs if name not in ours and status[name] == "ok"), key=medians.get)
    ratios = [[a / b for a, b in zip(costs[name], costs[fastest], strict=True)] for name in ours if name in costs]
    slower = max(ratios, key=median)
    row = {"tokens": round(median(lengths)), "us_per_token": medians, "status": status, "fastest_peer": fastest}
    return row | {"ratio": median(slower), "first_ratio": slower[0]}


def _attempt(run, check):
    try:
        seconds, out = timed(run)
        return seconds, "ok" if check(out) else "wrong"
    except Capped:
        return CAP, "capped"
    except Exception:  # a peer that raises, or whose arguments are not JSON
        return 0, "wrong"
