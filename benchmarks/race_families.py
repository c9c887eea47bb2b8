"""Times costate-families beside diffrax and torchdiffeq on one GPU, at default options.

A peer's line counts if its loss agrees with costate's to 1e-3, and the norm of its gradient to 3e-3.
costate's first call is made in a new process with an empty cache. A peer's has its libraries loaded.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or JAX would leave the others no memory.

from family_peers import Call, Workload, in_diffrax, in_torchdiffeq

WORKLOADS = [
    "mlp,state=8,width=64,members=64,outputs=50,end=10",
    "mlp,state=64,width=256,members=256,outputs=20,end=4",
    "mlp,state=784,width=1024,members=256",
    "conv,channels=64,width=64,side=8,members=128,tol=1e-3",
    "conv,channels=2,width=32,side=128,outputs=10,end=2",
    "cells,cells=262144,width=16,outputs=4,end=2",
    "spectral,side=256,width=16,outputs=4,end=2",
    "oscillator,width=64,members=65536,outputs=10,end=10",
    "oscillator,width=16,members=16384,outputs=100,end=1000,tol=1e-6,steps=8192",
    "hamiltonian,state=4,width=64,members=256,outputs=20,end=10",
    "flow,state=3,width=64,members=512",
    "chain,state=24,decades=1,members=65536,outputs=4,tol=1e-6",
    "chain,state=20,decades=5,members=4096,outputs=4,tol=1e-6,steps=256",
    "chain,state=20,decades=5,members=4096,outputs=4,tol=1e-6,gradient=0,steps=256",
    "chain,state=48,decades=5,members=4096,outputs=4,tol=1e-6,gradient=0,steps=256",
]


def run_costate(program: str, workload: str) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "COSTATE_CACHE_DIR": cache}
        finished = subprocess.run([program, workload], env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(finished.stdout)


def run_peer(call: Call) -> dict[str, float]:
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 8 and sum(seconds[1:]) < 1):
        start = time.perf_counter()
        loss, gradient = call()
        seconds.append(time.perf_counter() - start)
    return {
        "seconds": statistics.median(seconds[1:]),
        "first_call": seconds[0],
        "loss": float(loss),
        "gradient_norm": math.sqrt(sum(float((array * array).sum()) for array in gradient)),
    }


def show(name: str, line: dict[str, float], remark: str = "") -> None:
    print(
        f"  {name:26} {1e3 * line['seconds']:9.2f} ms, first {line['first_call']:5.1f} s{remark}", flush=True
    )


def race(program: str, argument: str) -> float:
    """How many times as fast as the fastest peer costate is, or NaN if none agrees."""
    print(argument)
    ours, workload = run_costate(program, argument), Workload.parse(argument)
    show(ours["peer"], ours)
    times = []
    for name, call in (in_diffrax(workload) | in_torchdiffeq(workload)).items():
        theirs = run_peer(call)
        loss, norm = (abs(theirs[key] - ours[key]) / (ours[key] or 1) for key in ("loss", "gradient_norm"))
        show(name, theirs, f", loss {loss:.0e} and norm {norm:.0e} apart")
        if loss <= 1e-3 and norm <= 3e-3:
            times.append(theirs["seconds"])
    ratio: float = min(times, default=math.nan) / ours["seconds"]
    print(f"  costate is {ratio:.2f} times as fast", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="FAMILY,KEY=VALUE,...")
    parser.add_argument("--program", default="build/bin/costate-families")
    arguments = parser.parse_args()
    ratios = [race(arguments.program, workload) for workload in arguments.workloads]
    print(f"Geometric mean {math.exp(statistics.fmean(map(math.log, ratios))):.2f}")


if __name__ == "__main__":
    main()
