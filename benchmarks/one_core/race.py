"""Times costate beside heyoka, pydiffsol, CasADi, diffrax and PyTorch on one core, at equal achieved error.

Each side goes down a ladder of tolerances until its gradient is within the target of the reference, and is
timed there. The error is that of the worst entry, over the largest. The reference is costate's at a far
tighter tolerance, so a peer that reaches the target also confirms it. For `closure` it is the peer's, which
is far faster. A first call is made in a new process, with empty caches and the libraries loaded.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from workloads import WORKLOADS

SMALL = ["heyoka", "heyoka, compact"]
IDAS = ["CasADi, lapacklu", "CasADi, qr"]
# A workload, the error to reach, the reference's tolerance, and the peers.
RACES = [
    ("fitzhugh-nagumo", 1e-6, 1e-14, [*SMALL, "pydiffsol, tsit45, forward"]),
    ("fitzhugh-nagumo", 1e-11, 1e-14, SMALL),
    ("fitzhugh-nagumo-1024", 1e-6, 1e-12, [f"heyoka, batches of {size}" for size in (8, 16, 32)]),
    ("hires", 1e-6, 1e-11, ["pydiffsol, bdf, forward", "pydiffsol, bdf, adjoint"]),
    ("akzo-nobel", 1e-6, 1e-11, IDAS),
    ("network", 1e-4, 1e-7, ["diffrax, Tsit5"]),
    ("hamiltonian", 1e-4, 1e-7, ["diffrax, Tsit5"]),
    ("flow", 1e-4, 1e-7, ["diffrax, Tsit5"]),
    ("pleiades", 1e-10, 1e-14, ["heyoka, compact", "diffrax, Dopri8"]),
    ("species", 1e-5, 1e-9, ["pydiffsol, sparse bdf, adjoint"]),
    ("brusselator", 1e-5, 1e-8, ["pydiffsol, sparse bdf, forward"]),
    ("convolutions", 1e-4, 1e-7, ["torchdiffeq, dopri5"]),
    ("closure", 1e-4, 1e-7, ["PyTorch, exponential"]),
]


@dataclass
class Run:
    name: str
    gradient: Any
    times: Callable[[], tuple[float, float]]  # The seconds of a warm call and of the first, in a new process.


def run_costate(program: str, workload: str, tolerance: float) -> Run:
    def line(*words: str) -> Any:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [program, workload, str(tolerance), *words],
                {**os.environ, "COSTATE_CACHE_DIR": cache},
            )
            return json.loads(
                subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
            )

    first = line("once")
    return Run(first["peer"], first["gradient"], lambda: itemgetter("seconds", "first_call")(line()))


def peer_call(name: str, workload: str, tolerance: float) -> Callable[[], Callable[[], Any]]:
    from solvers import PEERS  # JAX counts the cores as it loads.

    return partial(PEERS[name], WORKLOADS[workload](), tolerance)


def time_peer(name: str, workload: str, tolerance: float) -> tuple[float, float]:
    prepare = peer_call(name, workload, tolerance)
    start = time.perf_counter()
    call = prepare()
    call()
    first = time.perf_counter() - start
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.5:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), first


def run_peer(name: str, workload: str, tolerance: float) -> Run:
    def times() -> tuple[float, float]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(time_peer, (name, workload, tolerance))

    try:
        return Run(name, peer_call(name, workload, tolerance)()(), times)
    except RuntimeError:  # It has given up, as some do at a loose tolerance.
        return Run(name, np.nan, times)


def race(run: Callable[[float], Run], reference: Any, target: float) -> tuple[float, float]:
    """Prints the loosest run that reaches the target, and gives its warm and first seconds."""
    most = np.inf
    for tolerance in target * 10 ** np.arange(3, -4.1, -0.25):
        if tolerance > most:
            continue
        result = run(float(tolerance))
        error = np.max(np.abs(np.ravel(result.gradient) - reference)) / np.max(np.abs(reference))
        if error <= target:
            seconds, first = result.times()
            times = f"{1e3 * seconds:10.4f} ms, first {first:7.3f} s"
            print(f"  {result.name:34} {times}, error {error:.1e} at tolerance {tolerance:.0e}", flush=True)
            return seconds, first
        if error < 1:  # No rung is tried whose error should still be 30 times too large.
            most = tolerance * 30 * target / error
    print(f"  {result.name:34} does not reach it", flush=True)
    return np.inf, np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(WORKLOADS)}")
    parser.add_argument("--program", default="build/bin/costate-one-core")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for workload, target, tightest, peers in RACES:
        if arguments.workloads and workload not in arguments.workloads:
            continue
        print(f"{workload}, to an error of {target:.0e}", flush=True)
        ours = partial(run_costate, arguments.program, workload)
        reference = np.array(
            (partial(run_peer, peers[0], workload) if workload == "closure" else ours)(tightest).gradient
        )
        own = race(ours, reference, target)
        best = np.min([race(partial(run_peer, peer, workload), reference, target) for peer in peers], axis=0)
        warm, first = best / own
        print(f"  costate is {warm:.2f} times as fast, and {first:.2f} times for a first call")


if __name__ == "__main__":
    main()
