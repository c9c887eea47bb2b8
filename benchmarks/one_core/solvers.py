"""The peers on one core. Each takes a workload and a tolerance, compiles, and gives a gradient to call."""

import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from typing import Any

import casadi
import diffrax
import heyoka
import jax
import jax.numpy as jnp
import numpy as np
import pydiffsol
import torch_solvers
from workloads import Workload

Gradient = Callable[[], Any]
Peer = Callable[[Workload, float], Gradient]

jax.config.update("jax_enable_x64", True)
heyoka.llvm_state.set_diskcache_enabled(False)


def variational_system(workload: Workload) -> Any:
    heyoka.llvm_state.clear_memcache()
    y = heyoka.make_vars(*[f"y{i}" for i in range(len(workload.start))])
    rates = workload.rates(y, [heyoka.par[i] for i in range(len(workload.parameters))])
    return heyoka.var_ode_sys(list(zip(y, rates, strict=True)), heyoka.var_args.params)


def taylor(workload: Workload, tolerance: float, compact: bool) -> Gradient:
    states, times = len(workload.start), np.append(0, workload.times)
    integrator = heyoka.taylor_adaptive(
        variational_system(workload),
        workload.start,
        pars=workload.parameters,
        tol=tolerance,
        compact_mode=compact,
    )
    start = integrator.state.copy()

    def gradient() -> Any:
        integrator.time, integrator.state[:] = 0.0, start
        values = integrator.propagate_grid(times)[-1][1:]
        return values[:, :states].ravel() @ values[:, states:].reshape(-1, len(workload.parameters))

    return gradient


def taylor_batch(workload: Workload, tolerance: float, size: int) -> Gradient:
    states, (count, members) = len(workload.start), workload.parameters.shape
    times = np.tile(np.append(0, workload.times)[:, None], size)
    given = np.tile(workload.start[:, None], size)
    integrator = heyoka.taylor_adaptive_batch(variational_system(workload), given, tol=tolerance)
    start, values = integrator.state.copy(), np.empty((len(times), states * (1 + count), members))

    def gradient() -> Any:
        for first in range(0, members, size):
            integrator.set_time(0.0)
            integrator.state[:], integrator.pars[:] = start, workload.parameters[:, first : first + size]
            values[..., first : first + size] = integrator.propagate_grid(times)[-1]
        tangents = values[1:, states:].reshape(-1, states, count, members)
        return np.einsum("tsm,tspm->pm", values[1:, :states], tangents)

    return gradient


def infix(symbol: str, reflected: bool = False) -> Callable[["Text", Any], "Text"]:
    def combine(own: "Text", other: Any) -> "Text":
        left, right = (other, own) if reflected else (own, other)
        return Text(f"({left} {symbol} {right})")

    return combine


class Text(str):
    """An expression of DiffSL."""

    __add__, __radd__, __sub__, __rsub__ = infix("+"), infix("+", True), infix("-"), infix("-", True)
    __mul__, __rmul__, __truediv__ = infix("*"), infix("*", True), infix("/")

    def __neg__(self) -> "Text":
        return Text(f"(-{self})")


@cache
def compiled_ode(code: str, method: str, sparse: bool) -> Any:
    matrix = pydiffsol.faer_sparse if sparse else pydiffsol.nalgebra_dense
    return pydiffsol.Ode(code, matrix_type=matrix, ode_solver=getattr(pydiffsol, method))


def diffsol(
    workload: Workload, tolerance: float, method: str, adjoint: bool, sparse: bool = False
) -> Gradient:
    y = [Text(f"y{i}") for i in range(len(workload.start))]
    p = [Text(f"p{i}") for i in range(len(workload.parameters))]
    code = "in_i {{ {} }}\nu_i {{ {} }}\nF_i {{ {} }}".format(
        ", ".join(f"{name} = 1" for name in p),
        ", ".join(f"{name} = {value}" for name, value in zip(y, workload.start, strict=True)),
        ", ".join(workload.rates(y, p)),
    )
    ode = compiled_ode(code, method, sparse)
    ode.rtol, ode.atol, times = tolerance, tolerance / 100, workload.times
    ode.sens_rtol, ode.sens_atol = ode.rtol, ode.atol

    def backward() -> Any:
        solution, checkpoint = ode.solve_adjoint_fwd(workload.parameters, times)
        return ode.solve_adjoint_bkwd(solution, checkpoint, solution.ys)

    def forward() -> Any:
        solution = ode.solve_fwd_sens(workload.parameters, times)
        return np.einsum("st,pst->p", solution.ys, solution.sens)

    return backward if adjoint else forward


def runge_kutta(workload: Workload, tolerance: float, method: str, in_float: bool = False) -> Gradient:
    kind = jnp.float32 if in_float else jnp.float64
    start, times, parameters = (
        jnp.asarray(x, kind) for x in (workload.start, workload.times, workload.parameters)
    )

    def rates(_: Any, y: Any, p: Any) -> Any:
        return workload.rates(y, p) if in_float else jnp.stack(workload.rates(y, p))

    def loss(p: Any) -> Any:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            getattr(diffrax, method)(),
            jnp.zeros((), kind),
            times[-1],
            None,
            start,
            p,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance / 100),
            max_steps=256 if in_float else 4096,
        )
        return jnp.sum(solution.ys**2) / 2

    compiled = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(compiled(parameters))


def idas(workload: Workload, tolerance: float, linear_solver: str) -> Gradient:
    """CasADi's, compiled and in forward mode. Its adjoint fails its error test at every tolerance."""
    y, p = casadi.SX.sym("y", len(workload.start)), casadi.SX.sym("p", len(workload.parameters))
    rates = casadi.cse(casadi.vertcat(*workload.rates(casadi.vertsplit(y), casadi.vertsplit(p))))
    last = len(workload.start) - workload.constraints
    equations = {"x": y[:last], "z": y[last:], "p": p, "ode": rates[:last], "alg": rates[last:]}
    options = {
        "reltol": tolerance,
        "abstol": tolerance / 100,
        "linear_solver": linear_solver,
        "disable_internal_warnings": True,
        "jit": True,
        "jit_cleanup": False,
        "compiler": "shell",
        "jit_options": {"flags": ["-O3", "-march=native"], "cleanup": False},
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        integrator = casadi.integrator("I", "idas", equations, 0, workload.times, options)
        given = casadi.MX.sym("p", p.numel())
        solved = integrator(x0=workload.start[:last], z0=workload.start[last:], p=given)
        loss = (casadi.sumsqr(solved["xf"]) + casadi.sumsqr(solved["zf"])) / 2
        function = casadi.Function("F", [given], [casadi.jtimes(loss, given, np.eye(p.numel()))])
    return lambda: function(workload.parameters).full()


PEERS: dict[str, Peer] = {
    "heyoka": partial(taylor, compact=False),
    "heyoka, compact": partial(taylor, compact=True),
    **{f"heyoka, batches of {size}": partial(taylor_batch, size=size) for size in (8, 16, 32)},
    "pydiffsol, tsit45, forward": partial(diffsol, method="tsit45", adjoint=False),
    "pydiffsol, bdf, forward": partial(diffsol, method="bdf", adjoint=False),
    "pydiffsol, bdf, adjoint": partial(diffsol, method="bdf", adjoint=True),
    "pydiffsol, sparse bdf, forward": partial(diffsol, method="bdf", adjoint=False, sparse=True),
    "pydiffsol, sparse bdf, adjoint": partial(diffsol, method="bdf", adjoint=True, sparse=True),
    **{f"CasADi, {solver}": partial(idas, linear_solver=solver) for solver in ("lapacklu", "qr")},
    "diffrax, Dopri8": partial(runge_kutta, method="Dopri8"),
    "diffrax, Tsit5": partial(runge_kutta, method="Tsit5", in_float=True),
    "torchdiffeq, dopri5": torch_solvers.dopri5,
    "PyTorch, exponential": torch_solvers.exponential,
}
