"""`ensemble`: many runs, in vector lanes and on many cores."""

from __future__ import annotations

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from ..._compile.backend.emit import widest
from ..._compile.ir.failures import Failure
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError, StepError
from ..._methods.method import Method
from ..._model.model import Model
from ..._model.terms import Function
from ..._portable import packed
from ..._problem.control import Controller
from ..._problem.problem import Problem, altered, model_of
from ..._problem.system import as_system, bound
from ..._results.trajectory import Trajectory
from ..._warnings import recording, warn
from ..control.traced import traced_law
from ..driver import integrate
from ..progress import listener, reporting_to
from ..room import require_room
from ..save_at import require_within
from ..settings import Settings
from ..store import SAVE_LESS
from ..unread import warn_of_unread
from .batch import FEWEST, run_batch
from .workers import Job, capacity, completed

Outcome = Trajectory | StepError

#: Each worker gets several jobs, so that none waits long for the others at the end. Jobs in lanes are few, because
#: setting one up holds Python's lock, and they take about equally long.
_JOBS_EACH, _LONE_JOBS_EACH = 2, 16
#: The most members in a job, and the most coordinates of them all.
_MEMBERS, _COORDINATES = 1024, 2**14


def ensemble(
    problems: Iterable[Problem],
    method: str | Method = "del",
    *,
    h: float,
    t_end: float | None = None,
    save_every: int = 1,
    save_at: ArrayLike | None = None,
    save_states: bool = True,
    observe: Mapping[str, Function] | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> list[Outcome]:
    """Integrate each of the `problems`, and return in their order a `Trajectory`, or the `StepError` that ended it.

    `method`, `h`, `t_end`, `save_every`, `save_at`, `save_states` and `observe` are as for `integrate`, and each run
    has the same bits as the one that it makes with them. Problems that differ only in their initial states, parameter
    values, masses and lengths compile once, and share the processor's vector lanes.

    `executor` is any `concurrent.futures` executor or a Dask client. By default there is a thread on each core.
    `progress` forces the progress bar on or off. Each run has its own `warnings`, and one `ModelWarning` says how many
    have any. An exception that ends the whole call, Ctrl-C included, holds the finished results as `.runs`, with None
    for the others.
    """
    if not isinstance(problems, Iterable) or isinstance(problems, str | Mapping):
        raise ModelError(f"ensemble needs a list of dm.Problem, but it was given {problems!r:.60}.")
    members = list(problems)
    for k, problem in enumerate(members):
        if not isinstance(problem, Problem):
            raise ModelError(f"ensemble needs a list of dm.Problem, but problems[{k}] is {problem!r:.60}.")
    settings = Settings.checked(method, h, t_end, save_every, save_states, observe, save_at)
    if settings.save_at is not None:
        for span in {(problem.t0, settings.end(problem)) for problem in members}:
            require_within(settings.save_at, *span)
    workers = capacity(executor)
    _require_room(members, settings)

    with recording(quiet=False) as said:
        warn_of_unread(members, settings.method, settings.observe)
    members = _with_shared_models(members)
    shares = list(_shares(members, settings, workers))
    jobs = [Job(_run, [members[k] for k in indices], indices, settings, crowd) for indices, crowd in shares]

    runs: list[Any] = [None] * len(members)
    try:
        with closing(completed(jobs, executor, f"{len(members):,} runs of {settings.method.name}", progress)) as ended:
            for job, outcomes in ended:
                for k, outcome in zip(shares[job][0], outcomes, strict=True):
                    runs[k] = outcome
        _warn_once(runs, said)
    except (Exception, KeyboardInterrupt) as stop:
        stop.runs = runs  # type: ignore[union-attr]
        if done := sum(run is not None for run in runs):
            stop.add_note(f"The {done:,} finished runs are in this exception's `runs`.")
        raise
    return runs


def _warn_once(runs: Sequence[Outcome], said: Sequence[str]) -> None:
    news = ([x for x in run.warnings if x not in said] if isinstance(run, Trajectory) else [] for run in runs)
    warned = [(k, messages[0]) for k, messages in enumerate(news) if messages]
    if warned:
        k, first = warned[0]
        warn(f"See `warnings` on {len(warned):,} of the {len(runs):,} runs. The first is of problems[{k}]: {first}")


def _require_room(problems: Sequence[Problem], settings: Settings) -> None:
    # An event may end its run early.
    size = sum(8 * math.prod(settings.least_table(problem)) for problem in problems if not problem.events)
    require_room(f"These {len(problems):,} runs", size, SAVE_LESS)


def _with_shared_models(problems: list[Problem]) -> list[Problem]:
    """The problems, with one model in place of all those that were built apart but came out the same."""
    models = dict.fromkeys(model_of(problem) for problem in problems)
    if len(models) < 2:
        return problems
    firsts: dict[bytes, Model] = {}
    same: dict[Model, Model] = {}
    for model in models:
        with suppress(Exception):  # one that cannot be pickled simply stays apart
            same[model] = firsts.setdefault(hashlib.blake2b(packed(model)).digest(), model)

    def moved(problem: Problem) -> Problem:
        old = bound(problem.system)
        if same.get(old.model, old.model) is old.model:
            return problem
        return altered(problem, system=as_system(BoundModel(same[old.model], old.parameters, old.discrete_states)))

    return [moved(problem) for problem in problems]


def _structure(system: BoundModel) -> Hashable:
    """The same for systems that differ only in numbers. A batch makes sure that their programs agree too."""
    terms = ((term.fingerprint, term.on.tobytes(), *term.structural_zeros) for term in system.terms())
    return system.model.shape, *((name, value.shape) for name, value in system.parameters.items()), *terms


def _form_of_law(controller: Controller, model: Model) -> Hashable:
    """The same for controllers that can share lanes, and None for one that cannot."""
    if controller.traced:
        with suppress(ModelError):  # its own run will say what is wrong
            memory = ((name, value.shape) for name, value in controller.memory.items())
            return traced_law(controller, model).form, controller.period, *memory
    return None


def _shares(problems: Sequence[Problem], settings: Settings, workers: int) -> Iterator[tuple[list[int], int]]:
    """The members of each job, and how many in all could share lanes with them."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    uses = Counter(model_of(problem) for problem in problems)
    laws: dict[Controller | None, Hashable] = {}
    for k, problem in enumerate(problems):
        system, law = bound(problem.system), laws.get(problem.controller)
        if problem.controller and problem.controller not in laws:
            law = laws[problem.controller] = _form_of_law(problem.controller, system.model)
        eventful = problem.events or (problem.controller and not law) or settings.method._adaptive
        # Members of one model also start together, so only those that have too little company look further.
        kin = system.model if uses[system.model] >= FEWEST else _structure(system)
        groups[k if eventful else (kin, law, problem.t0, settings.end(problem))].append(k)
    for group in (group for group in groups.values() if len(group) >= FEWEST):
        size = min(len(group) / (_JOBS_EACH * workers), _MEMBERS, _COORDINATES / problems[group[0]].q0.size)
        # Lanes are filled, but not at the price of an idle worker.
        size = min(widest() * math.ceil(size / widest()), math.ceil(len(group) / workers))
        yield from ((group[first : first + size], len(group)) for first in range(0, len(group), size))
    loners = [k for group in groups.values() if len(group) < FEWEST for k in group]
    count = min(len(loners), max(_LONE_JOBS_EACH * workers, len(loners) // _MEMBERS))
    yield from ((loners[first::count], 1) for first in range(count))


def _run(problems: Sequence[Problem], indices: Sequence[int], settings: Settings, crowd: int) -> list[Outcome]:
    report = listener()
    runs = run_batch(problems, settings, crowd, report)
    left = [k for k, run in enumerate(runs) if run is None]

    def partly(done: int, share: float) -> None:
        report((done + share) / len(problems))

    outcomes: list[Any] = list(runs)
    for done, k in enumerate(left, len(problems) - len(left)):
        partly(done, 0)
        with reporting_to(partial(partly, done)):
            outcomes[k] = _alone(problems[k], indices[k], settings)
    return outcomes


def _alone(problem: Problem, index: int, settings: Settings) -> Outcome:
    """What goes wrong with one member's motion is its outcome. What is wrong with the arguments is raised."""
    try:
        with recording(quiet=True):
            return integrate(problem, **vars(settings))
    except StepError as error:
        return error.with_traceback(None)
    except Exception as error:
        run = getattr(error, "trajectory", None)
        if run is None and not isinstance(error.__context__, Failure):
            error.add_note(f"This is about problems[{index}].")
            raise
        text = str(error) if isinstance(error, ModelError) else f"The run raised {type(error).__name__}: {error}"
        failure = StepError(text, problem.t0 if run is None else float(run.t[-1]), run)
        failure.__cause__ = error
        return failure
