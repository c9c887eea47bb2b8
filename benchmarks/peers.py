"""Times diffrax and torchdiffeq on the workloads of docs/reference/performance.md.

Each configuration prints one JSON line, with the keys that costate-bench prints: the median seconds of
warm calls, the first call (which compiles), and the figures that show the work was done right.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, product
from typing import Any, TypeAlias

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from streams import Doubles, uniform

Array: TypeAlias = Any  # Of JAX or PyTorch.
Checks: TypeAlias = dict[str, float | list[float]]
Names: TypeAlias = Sequence[str]  # Of one workload, each as NAME or NAME@TOLERANCE.
Peers: TypeAlias = dict[str, Callable[[Names], None]]

UDE_TIMES = np.arange(26.0)


def tolerance_of(name: str, usual: float) -> float:
    return float(name.partition("@")[2] or usual)


def report(
    workload: str, peer: str, call: Callable[[], Any], checks: Callable[[Any], Checks], repeats: int
) -> None:
    """Times `call`, which must block until its result is ready."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    line = {"workload": workload, "peer": peer, "seconds": statistics.median(seconds[1:])}
    print(json.dumps({**line, "first_call": seconds[0], **checks(result)}), flush=True)


def compiled(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    jitted = jax.jit(function)  # JAX keeps the code of a function that it has seen.
    return lambda: jax.block_until_ready(jitted(*arguments))


def tsit5(
    rhs: Callable[..., Any], u0: Any, p: Any, times: Array, tolerance: float, adjoint: Any, max_steps: int
) -> Any:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(rhs),
        diffrax.Tsit5(),
        t0=jnp.zeros((), times.dtype),
        t1=times[-1],
        dt0=None,
        y0=u0,
        args=p,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
        adjoint=adjoint,
        max_steps=max_steps,
        throw=False,
    ).ys


def lorenz(names: Names, adaptive: bool) -> None:
    dtype = jnp.float64 if adaptive else jnp.float32

    def rhs(_: Array, u: Sequence[Array], rho: Array) -> tuple[Array, ...]:
        x, y, z = u
        return 10 * (y - x), x * (rho - z) - y, x * y - (8 / 3) * z

    def solve(rho: Array, tolerance: float) -> Any:
        steps = diffrax.PIDController(tolerance, tolerance) if adaptive else diffrax.ConstantStepSize()
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rhs),
            diffrax.Tsit5(),
            t0=dtype(0),
            t1=dtype(1),
            dt0=dtype(1e-3),
            y0=(dtype(1), dtype(0), dtype(0)),
            args=rho,
            stepsize_controller=steps,
            throw=False,
        ).ys

    def checks(u: Sequence[Array]) -> Checks:
        return {"mean_final_x": float(u[0].astype(jnp.float64).mean())}

    rho = jnp.linspace(0, 21, 2**20, dtype=dtype)
    ensemble = jax.vmap(solve, (0, None))
    for name in names:
        report(name, "diffrax vmap", compiled(ensemble, rho, tolerance_of(name, 1e-8)), checks, repeats=5)


def lotka_volterra(names: Names, members: int) -> None:
    times = jnp.arange(1.0, 11.0)

    def rhs(_: Array, u: Sequence[Array], p: Array) -> tuple[Array, ...]:
        x, y = u
        return p[0] * x - p[1] * x * y, p[3] * x * y - p[2] * y

    def loss(p: Array, tolerance: float, adjoint: Any) -> Array:
        x, y = tsit5(rhs, (1.0, 1.0), p, times, tolerance, adjoint, max_steps=512)
        return 0.5 * jnp.sum(x**2 + y**2)

    def checks(gradient: Array) -> Checks:
        return {"mean_gradient": np.reshape(gradient, (-1, 4)).mean(0).tolist()}

    p = np.array([1.5, 1.0, 3.0, 1.0])
    if members > 1:
        p = p * (0.9 + 0.2 * uniform(4 * members, 5).reshape(-1, 4))
    gradients = {
        "forward": jax.jacfwd(partial(loss, adjoint=diffrax.ForwardMode())),
        "reverse": jax.grad(partial(loss, adjoint=diffrax.RecursiveCheckpointAdjoint())),
    }
    for mode, gradient in gradients.items():
        function = gradient if members == 1 else jax.vmap(gradient, (0, None))
        for name in names:
            call = compiled(function, jnp.asarray(p), jnp.asarray(tolerance_of(name, 1e-8)))
            report(name, f"diffrax {mode}", call, checks, repeats=101 if members == 1 else 3)


def ude_parameters(width: int) -> list[Doubles]:
    """Each layer's weight and bias, then the two coefficients."""
    parameters = []
    for layer, (n_in, n_out) in enumerate([(2, width), (width, width), (width, 1)], start=1):
        weight = np.sqrt(6 / (n_in + n_out)) * (2 * uniform(n_in * n_out, layer) - 1)
        parameters += [weight.reshape(n_out, n_in), np.zeros(n_out)]
    return [*parameters, np.array([-0.5, 0.5])]


def ude_starts(members: int) -> Doubles:
    return np.full((1, 2), 1.1) if members == 1 else 0.6 + uniform(2 * members, 7).reshape(-1, 2)


def ude_checks(result: tuple[Array, Sequence[Array]]) -> Checks:
    loss, gradient = result
    flat = np.concatenate([np.asarray(part, np.float64).ravel() for part in gradient])
    return {
        "loss": float(loss),
        "gradient_norm": float(np.linalg.norm(flat)),
        "gradient_probe": float(flat @ (2 * uniform(flat.size, 9) - 1)),
    }


def ude_diffrax(names: Names, width: int, members: int, dtype: Any, usual: float) -> None:
    times = jnp.asarray(UDE_TIMES, dtype)

    def rhs(_: Array, u: Array, p: Sequence[Array]) -> Array:
        net = jnp.tanh(jnp.tanh(u @ p[0].T + p[1]) @ p[2].T + p[3]) @ p[4].T + p[5]
        return jnp.stack([net[..., 0], p[6][0] * u[..., 1] + p[6][1] * u[..., 0]], axis=-1)

    def loss(
        p: Sequence[Array], starts: Array, tolerance: float, checkpoints: int | None, own_steps: bool
    ) -> Array:
        def solve(u0: Array) -> Array:
            adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints)
            return tsit5(rhs, u0, p, times, tolerance, adjoint, max_steps=256)

        u = jax.vmap(solve)(starts) if own_steps else solve(starts[0] if members == 1 else starts)
        return jnp.sum((u[..., 1] - 1) ** 2) / members

    p = [jnp.asarray(part, dtype) for part in ude_parameters(width)]
    starts = jnp.asarray(ude_starts(members), dtype)
    for own_steps in [False] if members == 1 else [True, False]:
        for checkpoints in (None, 64):
            steps = "a step size per member" if own_steps else "one step size"
            gradient = jax.value_and_grad(partial(loss, checkpoints=checkpoints, own_steps=own_steps))
            peer = f"diffrax, {steps}, checkpoints={checkpoints}"
            for name in names:
                call = compiled(gradient, p, starts, jnp.asarray(tolerance_of(name, usual), dtype))
                report(name, peer, call, ude_checks, repeats=5 if members > 1 else 21)


def ude_torch(workload: str, width: int, members: int, tolerance: float, solver_device: str) -> None:
    # Imported here so that the CPU workloads run without PyTorch.
    import torch
    import torchdiffeq

    def floats(values: Doubles, device: str) -> Array:
        return torch.tensor(values, dtype=torch.float32, device=device)

    *layers, coefficients = ude_parameters(width)
    w = [floats(part, "cuda").requires_grad_() for part in layers]
    rates = floats(coefficients, solver_device).requires_grad_()
    starts, times = floats(ude_starts(members), solver_device), floats(UDE_TIMES, solver_device)
    linear = torch.nn.functional.linear

    def rhs(_: Array, u: Array) -> Array:
        hidden = linear(linear(u.cuda(), w[0], w[1]).tanh(), w[2], w[3]).tanh()
        net = linear(hidden, w[4], w[5]).to(u.device)
        return torch.stack([net[:, 0], rates[0] * u[:, 1] + rates[1] * u[:, 0]], -1)

    def call() -> tuple[Array, Sequence[Array]]:
        u = torchdiffeq.odeint(rhs, starts, times, rtol=tolerance, atol=tolerance)
        loss = ((u[..., 1] - 1) ** 2).sum() / members
        gradient = torch.autograd.grad(loss, [*w, rates])
        torch.cuda.synchronize()
        return loss.detach(), gradient

    def checks(result: tuple[Array, Sequence[Array]]) -> Checks:
        return ude_checks((result[0], [part.cpu() for part in result[1]]))

    report(workload, f"torchdiffeq, solver on {solver_device}, network on cuda", call, checks, repeats=3)


def ude_gpu(width: int, members: int, solver_devices: Sequence[str]) -> Peers:
    def torch_runs(names: Names) -> None:
        for name, device in product(names, solver_devices):
            ude_torch(name, width, members, tolerance_of(name, 1e-5), device)

    return {
        "diffrax": partial(ude_diffrax, width=width, members=members, dtype=jnp.float32, usual=1e-5),
        "torchdiffeq": torch_runs,
    }


WORKLOADS: dict[str, Peers] = {
    "hybrid-wide": ude_gpu(width=2048, members=1, solver_devices=["cpu", "cuda"]),
    "hybrid-batch": ude_gpu(width=512, members=1024, solver_devices=["cpu", "cuda"]),
    "ude-ensemble": ude_gpu(width=16, members=2**16, solver_devices=["cuda"]),
    "lv-ensemble": {"diffrax": partial(lotka_volterra, members=2**18)},
    "lorenz-adaptive": {"diffrax": partial(lorenz, adaptive=True)},
    "lorenz-fixed": {"diffrax": partial(lorenz, adaptive=False)},
    "ude-cpu": {"diffrax": partial(ude_diffrax, width=16, members=1, dtype=jnp.float64, usual=1e-8)},
    "lv-cpu": {"diffrax": partial(lotka_volterra, members=1)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME[@TOLERANCE]", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=["diffrax", "torchdiffeq"],
        help="a peer to leave out",
    )
    arguments = parser.parse_args()

    # JAX reads this when it first uses a GPU. By default it would leave too little memory for PyTorch.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # No TF32, as in costate.
    for workload, group in groupby(arguments.names, lambda name: name.partition("@")[0]):
        if workload not in WORKLOADS:
            parser.error(f"there is no workload {workload}")
        names = list(group)
        with jax.default_device(jax.devices("cpu" if workload.endswith("-cpu") else "gpu")[0]):
            for peer, run in WORKLOADS[workload].items():
                if peer not in arguments.without:
                    run(names)


if __name__ == "__main__":
    main()
