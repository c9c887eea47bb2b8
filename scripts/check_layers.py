"""Checks that each folder of the library includes only itself and the folders before it in LAYERS."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    "include",
    "src/base",
    "src/device",
    "src/graph",
    "src/linear",
    "src/model",
    "src/system",
    "src/compile",
    "src/backend",
    "solvers",
    "sensitivity",
    "src/engine",
    "src/train",
    "src/analysis",
    "src/io",
    "src/embed",
    "src/c",
    "src/cli",
]


def layer_of(path: Path) -> int:
    return next(index for index, layer in enumerate(LAYERS) if path.is_relative_to(layer))


def faults_in(path: Path) -> list[str]:
    included = re.findall(r'^#include "([^"{]+)"', (ROOT / path).read_text(), re.MULTILINE)
    return [
        f"{path} includes {header}, which is in a later layer"
        for header in included
        if layer_of(Path(header)) > layer_of(path)
    ]


def main() -> int:
    sources = [
        path.relative_to(ROOT)
        for folder in ("src", "solvers", "sensitivity")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".hpp", ".cu", ".cuh")
    ]
    faults = [fault for path in sources for fault in faults_in(path)]
    print(*faults, f"layers: {len(faults)} faults in {len(sources)} files", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
