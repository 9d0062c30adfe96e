"""Do one of the project's tasks in an environment of its own, which is set up on first use.

This needs only Python: it imports nothing but the standard library, and leaves that Python's packages alone.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / (os.environ.get("VENV") or ".venv")
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
#: The oldest Python that pyproject.toml admits. An older one must not leave an environment behind.
OLDEST = (3, 11)


def python(*arguments: object) -> None:
    if status := subprocess.call([str(PYTHON), *map(str, arguments)], cwd=ROOT):
        sys.exit(status)


def install(extra: str = "") -> None:
    """Install the package with that extra, unless it has been since pyproject.toml last changed."""
    stamp, wanted = ENVIRONMENT / f".installed-{extra or 'package'}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing discmech and its dependencies in {ENVIRONMENT}. This takes about a minute.", flush=True)
    if not any(ENVIRONMENT.glob(".installed-*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    python("-m", "pip", "install", "-q", "--no-compile", "-e", f".[{extra}]" if extra else ".")
    stamp.write_bytes(wanted)


def run_scripts(folder: str, names: list[str]) -> None:
    """Run the scripts with those names, or all that are not private."""
    known = {path.stem: path for path in sorted((ROOT / folder).glob("[a-z]*.py"))}
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"{folder} has no script {unknown[0]!r}. It has {', '.join(known)}.")
    began, names = time.monotonic(), names or list(known)
    for k, name in enumerate(names, 1):
        print(f"== [{k}/{len(names)}, {time.monotonic() - began:.0f} s] {folder}/{name}.py", flush=True)
        python(known[name])
    print(f"== done in {time.monotonic() - began:.0f} s")


def compare(arguments: list[str]) -> None:
    """compare methods on the double spherical pendulum, or as the arguments of `discmech compare` say"""
    install()
    python("-m", "discmech", "compare", *(arguments or ["double-spherical-pendulum"]))


def test(arguments: list[str]) -> None:
    """run the tests; any arguments go to pytest"""
    install("dev")
    # Each core has a worker already, so further threads of linear algebra would only wait on each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    python("-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal", *arguments)


def lint(arguments: list[str]) -> None:
    """run ruff on everything or on the paths given, and mypy on the package"""
    install("dev")
    python("-m", "ruff", "check", *arguments)
    python("-m", "ruff", "format", "--check", *arguments)
    python("-m", "mypy")


def figures(arguments: list[str]) -> None:
    """run every script in experiments/, or those named"""
    install("dev")
    run_scripts("experiments", arguments)


def bench(arguments: list[str]) -> None:
    """run every script in benchmarks/, or those named"""
    install("bench")
    run_scripts("benchmarks", arguments)


def main() -> None:
    tasks = {task.__name__: task for task in (compare, test, lint, figures, bench)}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:9}{task.__doc__}" for name, task in tasks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    if sys.version_info < OLDEST:
        sys.exit(f"discmech needs Python {OLDEST[0]}.{OLDEST[1]} or newer, and this is {sys.version.split()[0]}.")
    # Modules get their bytecode on first import, which is far quicker than having pip compile them all.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tasks[chosen.task](chosen.arguments)


if __name__ == "__main__":
    main()
