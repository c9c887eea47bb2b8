"""Lints or type-checks the project's .cpp files, in parallel, with the flags of their build.

`lint` runs the clang-tidy that CLANG_TIDY names on all of them; it cannot parse .cu files. CLANG names the
compiler of the same release, which precompiles its headers. `types` runs the build's compiler, with
warnings as errors and no output, on all but the tests. `oldest-clang` does that to the library with
Clang 14, which rejects some uses of ranges that GCC and later versions accept. It has no precompiled
header, and so finds missing includes.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
STRICT = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror"]


@dataclass
class Unit:
    """One source file in one configuration."""

    source: Path
    compiler: str
    flags: list[str]  # Without the files.
    header: str | None  # The one that the build precompiles.


def take(words: list[str], option: str) -> str | None:
    """Removes an option and its value, and returns the value."""
    if option not in words:
        return None
    at = words.index(option)
    del words[at]
    return words.pop(at)


def units_of(build: Path) -> dict[Path, Unit]:
    """The .cpp files of a build, without those that it generates."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix == ".cpp" and not source.is_relative_to(build):
            compiler, *flags = (word for word in shlex.split(entry["command"]) if word != "-fpch-preprocess")
            take(flags, "-o")
            take(flags, "-c")
            units[source] = Unit(source, compiler, flags, take(flags, "-include"))
    return units


def lint_commands(units: list[Unit], scratch: Path) -> list[list[str]]:
    """Clang cannot read GCC's precompiled headers, so this makes its own, and a database that uses them."""
    precompiled: dict[tuple[str, ...], str] = {}
    entries = []
    for unit in units:
        arguments = [unit.compiler, *unit.flags, str(unit.source)]
        if unit.header:
            making = (*unit.flags, "-w", "-fpch-instantiate-templates", "-x", "c++-header", unit.header)
            if making not in precompiled:
                precompiled[making] = str(scratch / f"{len(precompiled)}.pch")
                subprocess.run(
                    [os.environ.get("CLANG", "clang++"), *making, "-o", precompiled[making]], check=True
                )
            arguments += ["-include-pch", precompiled[making]]
        entries.append({"directory": str(scratch), "file": str(unit.source), "arguments": arguments})
    (scratch / "compile_commands.json").write_text(json.dumps(entries))
    clang_tidy = os.environ.get("CLANG_TIDY", "clang-tidy")
    return [[clang_tidy, "--quiet", "-p", str(scratch), str(unit.source)] for unit in units]


def commands_for(check: str, units: list[Unit], scratch: Path) -> list[list[str]]:
    if check == "lint":
        return lint_commands(units, scratch)
    if check == "types":
        return [
            [
                unit.compiler,
                *unit.flags,
                *(["-include", unit.header] if unit.header else []),
                *STRICT,
                str(unit.source),
            ]
            for unit in units
            if not unit.source.is_relative_to(ROOT / "tests")
        ]
    folders = [ROOT / name for name in ("src", "solvers", "sensitivity")]
    return [
        ["clang++-14", *unit.flags, *STRICT, str(unit.source)]
        for unit in units
        if any(map(unit.source.is_relative_to, folders))
    ]


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{shlex.join(command)}\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["lint", "types", "oldest-clang"])
    parser.add_argument("build", type=Path, help="a build folder")
    parser.add_argument("cpu_only", type=Path, help="one configured with -DCOSTATE_CUDA=OFF")
    arguments = parser.parse_args()

    # The configurations differ in which files they compile, so a file that both have is checked once.
    units = list((units_of(arguments.cpu_only.resolve()) | units_of(arguments.build.resolve())).values())
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, commands_for(arguments.check, units, Path(scratch))))
    print(f"{arguments.check}: {sum(results)} of {len(results)} files pass")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
