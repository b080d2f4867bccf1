"""modmap beside the peers: a step at steady state, and a short run as a whole process."""

import sys
from contextlib import ExitStack
from statistics import geometric_mean, median

import contenders
from contenders import LIBRARIES, PEER_SETTINGS, Job
from processes import forker, spread, whole_process
from workloads import WORKLOADS

PEERS = [name for name in LIBRARIES if name != "modmap"]


def steady_state(names, device, precision, repeats):
    """Rows of a table. A first round finds each peer's best setting, and warms the caches."""
    headings = [f"{peer}, {kind}" for peer in PEERS for kind in ("default", "tuned")]
    yield "Workload", "modmap", *headings, "Best peer / modmap", "Peak MB: modmap, best peer"
    ratios = []
    with ExitStack() as servers:
        run = {name: servers.enter_context(forker(each)) for name, each in LIBRARIES.items()}
        for name in names:

            def timed(trainer, setting, name=name):
                return run[trainer](Job(trainer, setting, name, device, precision))

            timed("modmap", "auto")
            chosen = [("modmap", "auto")]
            for peer in PEERS:
                best = min(PEER_SETTINGS[device][1:], key=lambda each: timed(peer, each)[0])
                chosen += [(peer, "default"), (peer, best)]
            # Interleaved, so that a slow minute hits all alike.
            rounds = [[timed(*each) for each in chosen] for _ in range(repeats)]
            times, memories = (
                [[one[i] for one in each] for each in zip(*rounds, strict=True)] for i in (0, 1)
            )
            best = min(range(1, len(chosen)), key=lambda at: median(times[at]))
            ratio = median(times[best]) / median(times[0])
            ratios += [] if WORKLOADS[name].is_held_out else [ratio]
            cells = [
                spread(each) + ("" if setting in ("auto", "default") else f" {setting}")
                for each, (_, setting) in zip(times, chosen, strict=True)
            ]
            memory = f"{median(memories[0]):.0f}, {median(memories[best]):.0f}"
            yield name, *cells, f"{ratio:.2f}", memory
    if ratios:
        yield "Geometric mean", *[""] * (len(headings) + 1), f"{geometric_mean(ratios):.2f}", ""


def short_runs(names, device, precision, repeats):
    """Each is as long as the timed steps of `steady_state`."""
    chosen = [("modmap", "auto"), ("modmap", "off"), *((peer, "fused") for peer in PEERS)]
    ratios = ("auto / off", "Lightning / modmap", "Peak MB: modmap, least peer")
    yield "Workload", "modmap", "modmap, speed off", *PEERS, *ratios
    for name in names:
        rest = name, device, precision, WORKLOADS[name].steps
        commands = [[sys.executable, contenders.__file__, *each, *rest] for each in chosen]
        rounds = [[whole_process(each, is_cold=True) for each in commands] for _ in range(repeats)]
        times, memories = (
            [[one[i] for one in each] for each in zip(*rounds, strict=True)] for i in (0, 1)
        )
        ours, off, lightning = map(median, times[:3])
        memory = f"{median(memories[0]):.0f}, {min(map(median, memories[2:])):.0f}"
        yield name, *map(spread, times), f"{ours / off:.2f}", f"{lightning / ours:.2f}", memory
