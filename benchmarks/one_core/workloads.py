"""The equations of main.cpp, for the peers. A right-hand side takes lists of anything that has arithmetic."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent))
from streams import Doubles, uniform

Terms = Sequence[Any]


@dataclass
class Workload:
    """The loss is half the sum of the squared states at evenly spaced outputs."""

    start: Doubles
    parameters: Doubles  # With a column for each member, if they have their own.
    end: float
    outputs: int
    rates: Callable[[Terms, Terms], Terms] = lambda y, p: []  # Convolutions are in torch_solvers.py.
    constraints: int = 0  # So many of the last states are algebraic, and their rates are residuals.

    @property
    def times(self) -> Doubles:
        return np.linspace(self.end / self.outputs, self.end, self.outputs)


def drawn(count: int, stream: int, low: float, high: float) -> Doubles:
    return low + (high - low) * uniform(count, stream)


def fitzhugh_nagumo(members: int = 1) -> Workload:
    def rates(y: Terms, p: Terms) -> Terms:
        (v, r), (a, b, c) = y, p
        return [c * (v - v * v * v / 3.0 + r), -(v - a + b * r) / c]

    usual = np.array([0.2, 0.2, 3])
    own = np.array([drawn(members, i + 1, 0.9 * p, 1.1 * p) for i, p in enumerate(usual)])
    return Workload(np.array([-1.0, 1]), usual if members == 1 else own, 20, 20, rates)


def pleiades() -> Workload:
    def rates(y: Terms, masses: Terms) -> Terms:
        result = [*y[14:], *[0.0] * 14]
        for i in range(7):
            for j in range(i):
                dx, dy = y[j] - y[i], y[7 + j] - y[7 + i]
                pull = (dx * dx + dy * dy) ** -1.5
                for first, apart in (14, dx), (21, dy):
                    result[first + i] = result[first + i] + masses[j] * apart * pull
                    result[first + j] = result[first + j] - masses[i] * apart * pull
        return result

    places = [3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4]
    speeds = [0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]
    return Workload(np.array(places + speeds), np.arange(1.0, 8), 3, 20, rates)


def hires() -> Workload:
    def rates(y: Terms, k: Terms) -> Terms:
        binding, freed = k[6] * y[5] * y[7], (k[1] + k[7] + k[8]) * y[6]
        return [
            -k[0] * y[0] + k[1] * y[1] + k[5] * y[2] + k[9],
            k[0] * y[0] - (k[1] + k[2]) * y[1],
            -(k[5] + k[0]) * y[2] + k[1] * y[3] + k[4] * y[4],
            k[2] * y[1] + k[0] * y[2] - (k[3] + k[1]) * y[3],
            -(k[4] + k[0]) * y[4] + k[1] * (y[5] + y[6]),
            -binding + k[3] * y[3] + k[0] * y[4] - k[1] * y[5] + k[7] * y[6],
            binding - freed,
            freed - binding,
        ]

    constants = np.array([1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007])
    return Workload(np.array([1, 0, 0, 0, 0, 0, 0, 0.0057]), constants, 321.8122, 20, rates)


def akzo_nobel() -> Workload:
    def rates(y: Terms, k: Terms) -> Terms:
        r1, r2, r3 = k[0] * y[0] ** 4 * y[1] ** 0.5, k[1] * y[2] * y[3], k[1] / k[4] * y[0] * y[4]
        r4, r5, inflow = k[2] * y[0] * y[3] ** 2, k[3] * y[5] ** 2 * y[1] ** 0.5, k[5] * (0.9 / 737 - y[1])
        return [
            -2 * r1 + r2 - r3 - r4,
            inflow - r1 / 2 - r4 - r5 / 2,
            r1 - r2 + r3,
            r3 - r2 - 2 * r4,
            r2 - r3 + r5,
            k[6] * y[0] * y[3] - y[5],
        ]

    start = np.array([0.444, 0.00123, 0, 0.007, 0, 115.83 * 0.444 * 0.007])
    return Workload(start, np.array([18.7, 0.58, 0.09, 0.42, 34.4, 3.3, 115.83]), 180, 20, rates, 1)


def species() -> Workload:
    count, reactions, reach = 300, 1000, 8
    first = np.arange(reactions)
    partners = [
        (first - reach + ((2 * reach + 1) * uniform(reactions, s)).astype(int)) % count for s in (3, 4, 5)
    ]

    def rates(y: Terms, k: Terms) -> Terms:
        result: list[Any] = [0.0] * count
        for r, (other, *made) in enumerate(zip(*partners, strict=True)):
            flux = k[r] * y[r % count] * y[other]
            for i in r % count, other:
                result[i] = result[i] - flux
            for i in made:
                result[i] = result[i] + flux
        return result

    return Workload(drawn(count, 1, 0.5, 1.5), 10 ** drawn(reactions, 2, -2, 3), 10, 50, rates)


def brusselator() -> Workload:
    side, cells = 32, 32 * 32

    def rates(y: Terms, p: Terms) -> Terms:
        def diffusion(field: Terms, i: int) -> Any:
            moves = (1, 0), (-1, 0), (0, 1), (0, -1)
            near = [field[(i // side + down) % side * side + (i + right) % side] for down, right in moves]
            return p[2] * float(cells) * (near[0] + near[1] + near[2] + near[3] - 4.0 * field[i])

        u, v = y[:cells], y[cells:]
        made = [u[i] * u[i] * v[i] - p[0] * u[i] for i in range(cells)]
        return [diffusion(u, i) + p[1] + made[i] - u[i] for i in range(cells)] + [
            diffusion(v, i) - made[i] for i in range(cells)
        ]

    hump = (np.arange(side) * (side - np.arange(side)) / cells) ** 1.5
    start = np.concatenate([22 * np.tile(hump, side), 27 * np.repeat(hump, side)])
    return Workload(start, np.array([3.4, 1, 10]), 11.5, 10, rates)


WIDTHS, IMAGE_CHANNELS, CLOSURE_CHANNELS = (64, 256, 256, 64), (8, 16, 8), (1, 16, 16, 1)


def glorot(widths: Sequence[int], window: int = 1) -> Doubles:
    """Each layer's uniform weights, and then its biases, which are zero."""
    blocks = []
    for stream, (inputs, outputs) in enumerate(pairwise(widths), 1):
        bound = np.sqrt(6 / (window * (inputs + outputs)))
        blocks += [drawn(window * inputs * outputs, stream, -bound, bound), np.zeros(outputs)]
    return np.concatenate(blocks)


def perceptron(widths: Sequence[int], flat: Any, y: Any) -> Any:
    """It takes JAX's arrays, as the next three workloads do."""
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        weights, bias, flat = (
            flat[: inputs * outputs],
            flat[inputs * outputs :][:outputs],
            flat[(inputs + 1) * outputs :],
        )
        y = y @ weights.reshape(outputs, inputs).T + bias
        y = y.__array_namespace__().tanh(y) if layer < 2 else y
    return y


def members_of(states: int) -> Doubles:
    return drawn(128 * states, 9, -1, 1).reshape(128, states)


def network() -> Workload:
    return Workload(members_of(64), glorot(WIDTHS), 10, 10, lambda y, p: perceptron(WIDTHS, p, y))


def hamiltonian() -> Workload:
    import jax

    widths = 2, 64, 64, 1

    def rates(y: Any, flat: Any) -> Any:
        slope = jax.grad(lambda x: perceptron(widths, flat, x).sum())(y)
        return jax.numpy.stack([slope[:, 1], -slope[:, 0]], 1)

    return Workload(members_of(2), glorot(widths), 100, 20, rates)


def flow() -> Workload:
    import jax

    widths = 2, 64, 64, 2

    def rates(y: Any, flat: Any) -> Any:
        place = y[:, :2]
        velocity, change = jax.linearize(lambda x: perceptron(widths, flat, x), place)
        trace = sum(change(jax.numpy.zeros_like(place).at[:, i].set(1))[:, i] for i in range(2))
        return jax.numpy.column_stack([velocity, -trace])

    return Workload(members_of(3), glorot(widths), 10, 1, rates)


def convolutions() -> Workload:
    return Workload(drawn(8 * 8 * 32 * 32, 9, -1, 1).reshape(8, 8, 32, 32), glorot(IMAGE_CHANNELS, 9), 1, 4)


def closure() -> Workload:
    angles = 2 * np.pi * np.arange(64) / 64
    return Workload(np.outer(np.sin(angles), np.cos(angles))[None], glorot(CLOSURE_CHANNELS, 9), 1, 4)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "fitzhugh-nagumo": fitzhugh_nagumo,
    "fitzhugh-nagumo-1024": lambda: fitzhugh_nagumo(1024),
    "pleiades": pleiades,
    "hires": hires,
    "akzo-nobel": akzo_nobel,
    "species": species,
    "brusselator": brusselator,
    "network": network,
    "hamiltonian": hamiltonian,
    "flow": flow,
    "convolutions": convolutions,
    "closure": closure,
}
