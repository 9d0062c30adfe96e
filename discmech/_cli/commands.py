"""The commands and their arguments. The library is imported only when one runs, so help comes at once."""

from __future__ import annotations

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from .._errors import ModelError, StepError, printable
from .cache import cache

app = typer.Typer(
    help="Variational and symplectic integration of constrained mechanical systems.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Model = Annotated[
    str, typer.Argument(help="A name from `discmech list`, a .urdf file, or a .py file that defines `problem`.")
]
Method = Annotated[str, typer.Option("--method", "-m", help="A name from `discmech list`, or FILE.py[:VARIABLE].")]
Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        "--methods",
        "-m",
        help="Names or .py files, repeated or with commas. By default, one of each family.",
    ),
]
Step = Annotated[float | None, typer.Option("--h", help="The step. By default it is chosen to suit the model.")]
End = Annotated[float | None, typer.Option("--t-end", help="Replaces the model's final time.")]
Settings = Annotated[list[str] | None, typer.Option("--set", help="A parameter's value, as name=value.")]
Arguments = Annotated[
    list[str] | None, typer.Option("--arg", help="An argument of the model, as name=value. `discmech list` shows them.")
]
Outputs = Annotated[
    list[Path] | None, typer.Option("--output", "-o", help="A file to write. Its suffix says what kind.")
]


def _say(kind: str, message: object) -> None:
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True, highlight=False, markup=False, emoji=False)
    console.print(f"{kind}:", style="bold red" if kind == "Error" else "bold yellow", end=" ")
    console.print(printable(" ".join(str(message).split())))


@app.command("list")
def list_all() -> None:
    """List the models and the methods."""
    from . import actions

    actions.list_all()


@app.command("run")
def run_one(
    model: Model,
    method: Annotated[
        str | None,
        typer.Option(
            "--method", "-m", help="A name from `discmech list`, adaptive-NAME, or FILE.py[:VARIABLE]. By default, del."
        ),
    ] = None,
    h: Step = None,
    t_end: End = None,
    save_every: Annotated[int | None, typer.Option(help="Save only every so many steps.")] = None,
    save_at: Annotated[list[str] | None, typer.Option(help="Save just these times, repeated or with commas.")] = None,
    settings: Settings = None,
    arguments: Arguments = None,
    output: Outputs = None,
    checkpoint: Annotated[Path | None, typer.Option(help="An .npz file that gets the run so far, each minute.")] = None,
    resume: Annotated[Path | None, typer.Option(help="A saved run to go on from, with its method and step.")] = None,
) -> None:
    """Integrate a model. Outputs: .npz, .csv, a film as .gif or .html, or a plot of q as .png, .pdf or .svg."""
    from . import actions

    actions.run_one(model, method, h, t_end, save_every, save_at, settings, arguments, output, checkpoint, resume)


@app.command("compare")
def compare_methods(
    model: Model,
    methods: Methods = None,
    h: Step = None,
    t_end: End = None,
    settings: Settings = None,
    arguments: Arguments = None,
    output: Outputs = None,
) -> None:
    """Compare errors in energy, momentum and constraints. Outputs: .png (default), .pdf, .svg, .csv, .tex, .html."""
    from . import actions

    actions.compare_methods(model, methods, h, t_end, settings, arguments, output)


@app.command("converge")
def converge(
    model: Model,
    methods: Methods = None,
    h: Annotated[
        list[str] | None, typer.Option("--h", help="Steps, repeated or with commas. One alone is halved three times.")
    ] = None,
    t_end: Annotated[float | None, typer.Option("--t-end", help="By default, a hundred of the longest steps.")] = None,
    settings: Settings = None,
    arguments: Arguments = None,
    output: Outputs = None,
) -> None:
    """Measure orders of convergence. Outputs: .png (the default), .pdf, .svg, .csv, .tex, .html."""
    from . import actions

    actions.converge(model, methods, h, t_end, settings, arguments, output)


@app.command("audit")
def audit_method(
    model: Model,
    method: Method = "del",
    h: Step = None,
    t_end: End = None,
    settings: Settings = None,
    arguments: Arguments = None,
    output: Outputs = None,
) -> None:
    """Measure what a method preserves, beside what it declares. Outputs: .csv, .tex, .html."""
    from . import actions

    actions.audit_method(model, method, h, t_end, settings, arguments, output)


app.command("cache")(cache)


def main() -> None:
    os.environ["MPLBACKEND"] = "agg"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe or a file has a legacy encoding, which may lack a letter of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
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
