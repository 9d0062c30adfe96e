"""The commands. Each prints a table, and writes the files that --output names."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import matplotlib
import numpy as np
import typer
from rich.console import Console

from .._errors import ModelError, StepError, printable
from .._run.driver import integrate
from .._run.plotting import FIGURE_SUFFIXES, save_figure
from .._run.trajectory import Trajectory
from .._studies.audit import audit
from .._studies.comparison import compare
from .._studies.convergence import convergence
from .._studies.inputs import method_table
from .._studies.tables import Number, Table
from . import lookup

app = typer.Typer(
    help="Variational and symplectic integration of constrained mechanical systems.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Model = Annotated[
    str, typer.Argument(help="A name from `discmech list`, a .urdf file, or a .py file that defines `problem`.")
]
Method = Annotated[str, typer.Option("--method", "-m", help="A name from `discmech list`.")]
Methods = Annotated[
    list[str] | None,
    typer.Option("--method", "--methods", "-m", help="Names, repeated or with commas. By default, one of each family."),
]
Step = Annotated[float | None, typer.Option("--h", help="The step. By default it is chosen to suit the model.")]
End = Annotated[float | None, typer.Option("--t-end", help="Replaces the model's final time.")]
Settings = Annotated[list[str] | None, typer.Option("--set", help="A parameter's value, as name=value.")]
Outputs = Annotated[
    list[Path] | None, typer.Option("--output", "-o", help="A file to write. Its suffix says what kind.")
]

#: For each suffix, how to write a result to a path.
Writers = Mapping[str, Callable[[Any, Path], object]]
_TABLES: Writers = {".csv": lambda study, path: study.to_csv(path), ".tex": lambda study, path: study.to_latex(path)}
_STUDIES: Writers = {**_TABLES, **dict.fromkeys(FIGURE_SUFFIXES, lambda study, path: study.plot(path=path))}
_RUNS: Writers = {
    ".npz": Trajectory.save,
    ".csv": Trajectory.to_csv,
    ".gif": Trajectory.animate,
    **dict.fromkeys(FIGURE_SUFFIXES, lambda run, path: save_figure(run.plot("q"), path)),
}


def _writer(paths: Sequence[Path] | None, writers: Writers) -> Callable[[Any], None]:
    """Checks the paths now, so that no long run ends with nowhere to go."""
    for path in paths or ():
        if path.suffix.lower() not in writers:
            raise ModelError(f"This command writes {', '.join(writers)} files, so it cannot write {path}.")
        if path.is_dir() or not path.expanduser().parent.is_dir():
            raise ModelError(f"{path} cannot be written: it must be a file in a folder that exists.")

    def write(result: Any) -> None:
        for path in paths or ():
            writers[path.suffix.lower()](result, path)
            print(f"Wrote {printable(path)}")

    return write


def _figure(model: str, study: str) -> list[Path]:
    return [Path(f"{Path(model).stem.lower().replace('_', '-')}-{study}.png")]


def _say(kind: str, message: object) -> None:
    console = Console(stderr=True, soft_wrap=True, highlight=False, markup=False, emoji=False)
    console.print(f"{kind}:", style="bold red" if kind == "Error" else "bold yellow", end=" ")
    console.print(printable(" ".join(str(message).split())))


@app.command("list")
def list_all() -> None:
    """List the models and the methods."""
    rows = [[name, (inspect.getdoc(model) or "").split("\n")[0]] for name, model in sorted(lookup.CATALOGUE.items())]
    print(Table("Models", ["name", "what it is"], rows), method_table(), sep="\n\n")


@app.command("run")
def run_one(
    model: Model,
    method: Method = "del",
    h: Step = None,
    t_end: End = None,
    save_every: Annotated[int, typer.Option(help="Save only every so many steps.")] = 1,
    settings: Settings = None,
    output: Outputs = None,
) -> None:
    """Integrate a model. Outputs: .npz, .csv, .gif, or a plot of q as .png, .pdf or .svg."""
    write, name, problem = _writer(output, _RUNS), _one(method), lookup.problem(model, t_end, settings or ())
    try:
        run = integrate(problem, name, h=lookup.sensible_step(problem) if h is None else h, save_every=save_every)
    except (StepError, KeyboardInterrupt) as stop:
        if hasattr(stop, "trajectory"):
            write(stop.trajectory)
        raise
    rows: list[list[Any]] = [
        ["steps", Number(run.stats.steps, ",")],
        ["Newton iterations", Number(run.stats.newton_iterations, ",")],
        ["range of energy", Number(np.ptp(run.energy))],
        *([f"range of momentum {key}", Number(np.ptp(J, axis=0).max())] for key, J in run.momentum.items()),
        ["largest constraint error", Number(run.constraint_error.max())],
        ["compile seconds", Number(run.stats.compile_seconds, ".2f")],
        ["run seconds", Number(run.stats.run_seconds, ".3f")],
    ]
    print(Table(f"{name} with h = {run.h:g} up to t = {run.t[-1]:g}", ["quantity", "value"], rows))
    write(run)


def _one(method: str) -> str:
    first, *others = lookup.method_names([method])
    if others:
        raise ModelError("This command takes one method.")
    return first


@app.command("compare")
def compare_methods(
    model: Model,
    methods: Methods = None,
    h: Step = None,
    t_end: End = None,
    settings: Settings = None,
    output: Outputs = None,
) -> None:
    """Compare errors in energy, momentum and constraints. Outputs: .png (the default), .pdf, .svg, .csv, .tex."""
    write, names = _writer(output or _figure(model, "compare"), _STUDIES), lookup.method_names(methods or ())
    problem = lookup.problem(model, t_end, settings or ())
    step = lookup.sensible_step(problem) if h is None else h
    study = compare(problem, names or lookup.sensible_methods(problem), h=step)
    print(study)
    if study.runs:
        write(study)
    if study.runs.keys() <= study.failures.keys():
        raise ModelError("Every method failed.")


@app.command("converge")
def converge(
    model: Model,
    methods: Methods = None,
    h: Annotated[
        list[str] | None, typer.Option("--h", help="Steps, repeated or with commas. One alone is halved three times.")
    ] = None,
    t_end: Annotated[float | None, typer.Option("--t-end", help="By default, a hundred of the longest steps.")] = None,
    settings: Settings = None,
    output: Outputs = None,
) -> None:
    """Measure orders of convergence. Outputs: .png (the default), .pdf, .svg, .csv, .tex."""
    write, names = _writer(output or _figure(model, "converge"), _STUDIES), lookup.method_names(methods or ())
    problem = lookup.problem(model, t_end, settings or ())
    steps = lookup.numbers("--h", h or ()) or [lookup.sensible_step(problem)]
    steps = steps if len(steps) > 1 else [steps[0] / 2**k for k in range(4)]
    span = problem.t_end - problem.t0
    if t_end is None and 0 < 100 * max(steps) < abs(span):
        t_end = problem.t0 + math.copysign(100 * max(steps), span)
    study = convergence(problem, names or lookup.sensible_methods(problem), h=steps, t_end=t_end)
    print(study)
    if all(np.isnan(errors["q"]).all() for errors in study.errors.values()):
        raise ModelError("Every run failed.")
    write(study)


@app.command("audit")
def audit_method(
    model: Model,
    method: Method = "del",
    h: Step = None,
    t_end: End = None,
    settings: Settings = None,
    output: Outputs = None,
) -> None:
    """Measure what a method preserves, beside what it declares. Outputs: .csv, .tex."""
    write, name, problem = _writer(output, _TABLES), _one(method), lookup.problem(model, t_end, settings or ())
    found = audit(problem, name, h=lookup.sensible_step(problem) if h is None else h)
    print(found)
    write(found)


def main() -> None:
    matplotlib.use("agg")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
        try:
            app(prog_name="discmech")
        except (ModelError, StepError, OSError, MemoryError) as error:
            _say(
                "Error",
                str(error).replace(
                    "save_every, or pass save_states=False to keep only the diagnostics", "--save-every"
                ),
            )
            sys.exit(1)
