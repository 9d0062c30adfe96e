"""Warn of a parameter whose value was changed, although nothing in the run reads it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from .._compile.tracing.graph import read_by
from .._compile.tracing.trace import named_arguments
from .._dynamics.bound_model import BoundModel
from .._methods.method import Method
from .._model.model import TracedTerm
from .._model.terms import Function
from .._problem.problem import Problem, guards_of
from .._problem.system import bound
from .._warnings import listed, warn
from .observers import arguments_of


def warn_of_unread(problems: Iterable[Problem], method: Method, observe: Mapping[str, Function]) -> None:
    """A controller's law and a `Stepper` are given all the parameters, and may read any."""
    if method._runs_python:
        return
    names = {name: None for problem in problems if not problem.controller for name in _unread(problem, observe)}
    if unread := [repr(name) for name in names if name not in method._reads]:
        warn(
            f"A new value of {listed(unread)} changes nothing, because nothing in this run "
            "reads it. A function reads a parameter through an argument of that name, unless its term or force has "
            "its own parameter of that name, or functools.partial has bound it."
        )


def _unread(problem: Problem, observe: Mapping[str, Function]) -> list[str]:
    system = bound(problem.system)
    if not system.parameters:
        return []
    # Found in the first run, changed or not, so that a new value compiles nothing.
    read = system.model.memo(_read_by_model, lambda: _read_by_model(system))
    if len(read) == len(system.parameters) or read.issuperset(changed := system.changed()):
        return []
    read = read | _read_by(filter(None, guards_of(problem)[: len(problem.events)]), system)
    for name, function in observe.items():
        read.update(arguments_of(name, function, system)[1])
    for k, event in enumerate(problem.events):
        if event.handler:
            names = {"t", *system.parameters, *system.model.rates}
            read.update(named_arguments(event.handler, f"the handler of event {k}", "qv", names))
    return [name for name in changed if name not in read]


def _read_by_model(system: BoundModel) -> set[str]:
    model = system.model
    motors = [term for term, _ in model.mechanism.motors] if model.mechanism else []
    return _read_by([*system.terms(), *model.updates, *model.initialisers, *motors], system)


def _read_by(terms: Iterable[TracedTerm], system: BoundModel) -> set[str]:
    owners = np.repeat(list(system.parameters), [value.size for value in system.parameters.values()])
    return {str(owners[k]) for term in terms for k in term.memo(_entries_read, partial(_entries_read, term))}


def _entries_read(term: TracedTerm) -> list[int]:
    value, arguments = term.expression()
    return read_by(value, arguments[3])
