"""Times costate's own products and convolutions beside those of cuBLASLt, cuDNN, a BLAS and oneDNN.

The unit is one evaluation of a family's network with its pullback. costate's time is what a further stage
of rk4 adds to a gradient, so it also has the stage's sums. The libraries are called through PyTorch, in
float without plain TF32: on a GPU as a CUDA graph, and on the CPU in one thread. The faster layout counts.
"""

import argparse
import timeit
from collections.abc import Callable

import torch
from family_peers import Workload, torch_rates
from race_families import run_costate

WORKLOADS = [
    "mlp,state=64,width=256,members=256",
    "mlp,state=784,width=1024,members=256",
    "mlp,state=1024,width=2048,members=2048",
    "conv,channels=2,width=32,side=128",
    "conv,channels=64,width=64,side=8,members=128",
    "conv,channels=64,width=128,side=32,members=32",
]
FEW_STEPS, MANY_STEPS, STAGES = 1, 5, 4


def as_graph(call: Callable[[], object]) -> Callable[[], None]:
    """Gives a function that replays ten calls, and waits for them."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            call()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def in_libraries(workload: Workload, device: str, layout: torch.memory_format) -> float:
    arrays = [
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in [workload.starts(), *workload.parameters()]
    ]
    y, *parameters = leaves = [
        (a.contiguous(memory_format=layout) if a.ndim == 4 else a).requires_grad_() for a in arrays
    ]
    cotangent = torch.ones_like(y)

    def call() -> object:
        return torch.autograd.grad(torch_rates(parameters, y), leaves, cotangent)

    if device == "cpu":
        return min(timeit.repeat(call, number=1, repeat=5))
    return min(timeit.repeat(as_graph(call), number=1, repeat=5)) / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="FAMILY,KEY=VALUE,...")
    parser.add_argument("--program", default="build/bin/costate-families")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    if arguments.device == "cuda":
        torch.backends.cuda.preferred_blas_library("cublaslt")
    for argument in arguments.workloads:
        own = f"{argument},gpu={int(arguments.device == 'cuda')}"
        few, many = (
            run_costate(arguments.program, f"{own},fixed={steps}")["seconds"]
            for steps in (FEW_STEPS, MANY_STEPS)
        )
        ours = (many - few) / (STAGES * (MANY_STEPS - FEW_STEPS))
        theirs = min(
            in_libraries(Workload.parse(argument), arguments.device, layout)
            for layout in (torch.contiguous_format, torch.channels_last)
        )
        print(f"{argument:48} costate {1e6 * ours:8.0f} us, libraries {1e6 * theirs:8.0f} us", flush=True)


if __name__ == "__main__":
    main()
