"""Find the problem, the methods and the step that a command line means."""

from __future__ import annotations

import ast
import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from .. import models
from .._errors import ModelError, StepError, unknown
from .._methods import registry
from .._methods.method import Method
from .._multibody.contact.rigid.impacts import beyond_impacts
from .._multibody.urdf.robot import load_urdf
from .._problem.problem import Problem, model_of
from .._run.driver import integrate
from .._studies.audit.probe import Probe, steps_by_error
from .._studies.conservation import at_equilibrium, states_at
from .._warnings import recording
from . import scripts

#: No smooth step says what rigid contact needs, so this suits scenes of a human's size.
_CONTACT_STEP = 0.005
CATALOGUE = {name.replace("_", "-"): getattr(models, name) for name in models.__all__}


def _named(kind: str, name: str, known: Iterable[str]) -> str:
    folded = name.strip().lower().replace("_", "-")
    if folded not in known:
        raise unknown(kind, name, known)
    return folded


def methods(given: Sequence[str]) -> list[Method]:
    """Each entry may hold several, with commas between them."""
    return list(dict.fromkeys(_method(name.strip()) for entry in given for name in entry.split(",")))


def _method(name: str) -> Method:
    if file := re.fullmatch(r"(.+\.py)(?::(.+))?", name, flags=re.IGNORECASE):
        return scripts.method(_file(file[1]), file[2])
    return registry.get(name.lower().replace("_", "-"))


def _file(name: str) -> Path:
    if not Path(name).is_file():
        raise ModelError(f"There is no file {name}.")
    return Path(name)


def numbers(option: str, given: Sequence[str]) -> list[float]:
    try:
        return [float(text) for entry in given for text in entry.split(",")]
    except ValueError as error:
        raise ModelError(f"{option} takes numbers, but {error}.") from None


def arguments_of(function: Callable[..., object]) -> str:
    """With their defaults, as --arg takes them."""
    found = inspect.signature(function).parameters.values()
    return " ".join(x.name if x.default is x.empty else f"{x.name}={x.default}" for x in found)


def _pairs(option: str, given: Sequence[str]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise ModelError(f"{option} takes name=value, not {text!r}.")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in given)}


def _literal(text: str) -> object:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, TypeError, SyntaxError):
        return text


def problem(model: str, t_end: float | None, settings: Sequence[str], arguments: Sequence[str]) -> Problem:
    reader = {".py": scripts.problem_maker, ".urdf": _from_urdf}.get(Path(model).suffix.lower())
    make = reader(_file(model)) if reader else CATALOGUE[_named("model", model, CATALOGUE)]
    given = {name.replace("-", "_"): _literal(text) for name, text in _pairs("--arg", arguments).items()}
    signature = inspect.signature(make)
    try:
        signature.bind(**given)
    except TypeError as error:
        taken = arguments_of(make) or "no arguments"
        raise ModelError(f"{model} {error}. It takes {taken}, and --set changes a parameter.") from None
    found, parameters = make(**given), {}
    for name, text in _pairs("--set", settings).items():
        if name in signature.parameters and name not in found.system.parameters:
            raise ModelError(f"{name} is an argument of {model}, not a parameter, so give --arg {name}={text}.")
        values = numbers("--set", [text])
        parameters[name] = values if len(values) > 1 else values[0]
    return found.replace(parameters=parameters, t_end=found.t_end if t_end is None else t_end)


def _from_urdf(path: Path) -> Callable[..., Problem]:
    def let_go(floating_base: bool = False) -> Problem:
        """The robot with every joint at zero."""
        if floating_base not in (True, False):
            raise ModelError(f"floating_base must be true or false, but it is {floating_base!r}.")
        return load_urdf(path, floating_base=floating_base).problem(t_end=2.0)

    return let_go


def _round_down(x: float) -> float:
    power = math.floor(math.log10(x))
    return max(step for digit in (1, 2, 5) if (step := float(f"{digit}e{power}")) <= x * (1 + 1e-9))


@recording(quiet=True)
def sensible_step(problem: Problem) -> float:
    """A round step at which `del` errs by about a thousandth of a step, anywhere in the first part of the motion."""
    span, controller = problem.t_end - problem.t0, problem.controller
    if model_of(problem).rigid:
        return controller.period / math.ceil(controller.period / _CONTACT_STEP) if controller else _CONTACT_STEP
    if not controller and (not span or at_equilibrium(problem)):
        return _round_down(abs(span) / 100 or 1.0)

    def limit(state: Problem) -> float:
        ladder = steps_by_error(Probe(state, registry.get("del")), abs(span) * 2.0**-32, abs(span))
        return min(abs(span) / 100, ladder[-1][0] / 2 if ladder else math.inf)

    first = limit(problem) if span else math.inf
    if controller:
        # The motion without it would say nothing of the step that the motion with it needs.
        return controller.period / max(2, math.ceil(controller.period / first))
    ahead = problem.t0 + math.copysign(min(abs(span), 3000 * first), span)
    h = _round_down(min(map(limit, [problem, *states_at(problem, first / 4, np.linspace(problem.t0, ahead, 7)[1:])])))
    for _ in range(4):
        try:
            integrate(problem, h=h, t_end=ahead, save_every=2**60, save_states=False)
        except StepError:
            h = _round_down(h / 2)
        else:
            break
    return h


@recording(quiet=True)
def sensible_methods(problem: Problem) -> list[str]:
    """One of each family, among those that apply."""
    if beyond_impacts(model_of(problem)):
        return ["sequential-impulse"]
    if model_of(problem).degenerate:
        return ["del", "galerkin4", "rk4"]
    names = ["del", "rattle" if model_of(problem).all_constraints else "verlet", "energy-momentum", "rk4"]
    try:
        integrate(problem, "energy-momentum", h=abs(problem.t_end - problem.t0), t_end=problem.t0, save_states=False)
    except ModelError:
        names.remove("energy-momentum")
    return names
