"""Assertions about a method on a problem, by the measurements of the audit and of a convergence study.

One that cannot be decided never passes: inside a Hypothesis test it rejects the example, and elsewhere it fails.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn, Protocol

from hypothesis import currently_in_test_context, reject

from .._errors import ModelError, unknown
from .._methods import registry
from .._methods.method import Method
from .._problem.problem import Problem
from .._studies.audit.examination import examine
from .._studies.convergence import convergence, settled
from .._studies.reference import Given
from .._studies.sampling import QUANTITIES


class Assertion(Protocol):
    def __call__(self, problem: Problem, method: str | Method, *, h: float) -> None: ...


def _undecided(message: str) -> NoReturn:
    if currently_in_test_context():
        reject()
    raise AssertionError(message)


def _assertion(claim: str, description: str) -> Assertion:
    def check(problem: Problem, method: str | Method, *, h: float) -> None:
        finding, name = examine(problem, method, h, None, [claim])[claim], registry.get(method).name
        if finding.holds is None:
            _undecided(f"It cannot be told whether {name!r} {description}: {finding.note}.")
        if not finding.holds:
            raise AssertionError(
                f"It is false that {name!r} {description}: the defect is {finding.defect:.1e}, "
                f"against a tolerance of {finding.tolerance:.0e} ({finding.note})."
            )

    check.__name__ = check.__qualname__ = f"assert_{claim}"
    check.__doc__ = f"Assert that the `method` {description} on this `problem`, at the step `h` and at larger ones."
    return check


assert_symplectic = _assertion("symplectic", "is symplectic")
assert_symmetric = _assertion("symmetric", "is undone by a step of -h")
assert_reversible = _assertion("reversible", "retraces its steps when the momenta are reversed")
assert_momentum = _assertion("momentum", "keeps the conserved momenta")
assert_energy = _assertion("energy", "keeps the energy exactly")
assert_energy_bounded = _assertion("energy_bounded", "keeps the energy from drifting")
assert_constraints = _assertion("constraints", "keeps the constraints")


def assert_order(
    problem: Problem,
    method: str | Method,
    *,
    h: Sequence[float],
    order: float | None = None,
    tolerance: float = 0.3,
    quantities: Sequence[str] = ("q", "p"),
    reference: Given = None,
) -> None:
    """Assert that the order seen over the steps `h` is within `tolerance` of `order`, or of the declared one.

    The `method` is run on the `problem` as by `convergence`, against the same kind of `reference`. `quantities` are
    those whose order is checked, out of "q", "p", "multipliers" and "energy".
    """
    chosen = registry.get(method)
    expected = chosen.order if order is None else order
    if expected is None:
        raise ModelError(f"{chosen.name!r} declares no order, so pass order=.")
    quantities = [quantities] if isinstance(quantities, str) else quantities
    for quantity in set(quantities) - set(QUANTITIES):
        raise unknown("quantity", quantity, QUANTITIES)
    study = convergence(problem, chosen, h=h, reference=reference)
    if study.failures:
        raise AssertionError(f"Some runs of {chosen.name!r} failed.\n{study}")
    for quantity in quantities:
        found, _, slopes = study._fits[chosen.name][quantity]
        if not len(slopes):
            _undecided(f"No order in {quantity} could be measured.\n{study}")
        agrees = abs(found - expected) <= tolerance
        # A slope that is still changing may pass through the order by chance, or have yet to reach it.
        if not settled(slopes) and not (agrees and abs(slopes[-1] - expected) <= tolerance):
            _undecided(f"The order in {quantity} has not settled. Try smaller steps.\n{study}")
        if not agrees:
            raise AssertionError(f"{chosen.name!r} has order {found:.2f} in {quantity}, not {expected}.\n{study}")
