"""Iteration to round-off inside a user's step, by one rule on numbers and on symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from ... import _checks
from ..._checks import EPSILON, Array
from ..._compile.ir.failures import Failure, NotConverged, NotFinite
from ..._compile.ir.program import Root, Stop, While
from ..._compile.tracing.symbol import Symbol, column, plain, symbols
from ..._errors import ModelError
from .recording import Recording, current, shaped

_ITERATIONS = 200
#: The most noise that is allowed in x, in roundings.
_NOISIEST = 1e6


def fixed_point(update: Callable[[Any], Any], guess: Any) -> Any:
    """The x with x = update(x), to round-off, by iterating from the `guess`: a number or an array.

    It is for the function of a `Stepper`, traced or not, and `update` may read `system.at`. If 200 iterations do not
    converge, the step fails. For Newton's method on f(x) = 0, let `update` return x - f(x)/f'(x).

    Round-off is judged by the size of x. So iterate on a state, and not on a small correction to one.
    """
    if not callable(update):
        raise ModelError(f"fixed_point takes a function and then a guess, but its first argument is {update!r:.60}.")
    if not plain(guess).size:
        raise ModelError("The guess of fixed_point is empty.")
    recording = current.get()
    return _recorded(recording, update, guess) if recording else _iterated(update, guess)


def _judge_entry(x: Any, new: Any, guess: Any, size: Any, least: Any, most: Any) -> tuple[Any, ...]:
    """Its change, whether that is unsettled, whether it is a record too, and the new `least` and `most` change.

    Changes that are only noise soon stop setting records, while those that converge or diverge go on.
    """
    change = abs(new - x)
    unsettled = change > 2 * EPSILON * (abs(new) + abs(guess)) + EPSILON**2 * size
    lower, higher = unsettled & (change < least), unsettled & (change > most)
    return change, unsettled, lower | higher, np.where(lower, change, least), np.where(higher, change, most)


def _judge_all(change: Any, unsettled: Any, record: Any, size: Any, quiet: Any) -> tuple[Any, Any]:
    """Whether to accept, and the new `quiet`: the noise allowed, in roundings, which grows while no record is set."""
    quiet = np.where(record, 1.0, np.minimum(4 * quiet, _NOISIEST))
    return (change < np.inf) & ((unsettled == 0) | ((quiet > 4) & (change <= EPSILON * quiet * size))), quiet


def _failure(change: float, quiet: float) -> Failure:
    if not np.isfinite(change):
        return NotFinite("an iterate of fixed_point", advice="Reduce h, or give the iteration a better guess.")
    advice = "Reduce h, or iterate by Newton's method."
    if quiet >= _NOISIEST:
        advice += (
            " But if x is a small correction to larger numbers, their rounding errors keep it from settling, so "
            "iterate on the corrected numbers instead."
        )
    return NotConverged(
        f"fixed_point did not converge in {_ITERATIONS} iterations, the last of which moved it by {change:.2g}",
        advice=advice,
    )


def _iterated(update: Callable[[Any], Any], given: Any) -> Array:
    x = guess = _checks.array("The guess of fixed_point", given, finite=False)
    least, most, size, quiet = np.inf, 0.0, 0.0, 1.0
    for _ in range(_ITERATIONS):
        new = _checks.array("The update of fixed_point", update(x.copy()[()]), x.shape, finite=False)
        with np.errstate(invalid="ignore", over="ignore"):
            change, unsettled, record, least, most = _judge_entry(x, new, guess, size, least, most)
            x, size = new, np.abs(new).max()
            accepted, quiet = _judge_all(change.max(), unsettled.any(), record.any(), size, quiet)
        if accepted:
            return np.array(x)[()]
        if not np.isfinite(change).all():
            break
    raise _failure(change.max(), quiet)


def _recorded(recording: Recording, update: Callable[[Any], Any], given: Any) -> Any:
    memory, assign, shape = recording.memory, recording.memory.assign, plain(given).shape
    guess = memory.field(int(np.prod(shape)))
    recording.assign(guess, shaped("the guess of fixed_point", given, shape))
    with recording.loop() as body:
        x, new = memory.like(guess), memory.like(guess)
        result = update(symbols(recording.schedule.read(x), shape))
        recording.assign(new, shaped("the update of fixed_point", result, shape))

    least, most = memory.like(x), memory.like(x)
    # Over all entries: the largest change, how many are unsettled, how many set records, and the largest entry.
    totals = change, unsettled, records, largest = [memory.field() for _ in range(4)]
    size, quiet, count, going, failed, last = (memory.field() for _ in range(6))
    entry = [column(y) for y in _judge_entry(*(Symbol(y.x) for y in (x, new, guess, size, least, most)))]
    accepted, longer = map(column, _judge_all(*(Symbol(y.x) for y in (*totals, quiet))))
    maxima = {change: ca.fmax(change.x, entry[0]), largest: ca.fmax(largest.x, ca.fabs(new.x))}
    verdict = {
        going: (1 - accepted) * (change.x < np.inf) * (count.x + 1 < _ITERATIONS),
        failed: 1 - accepted,
        count: count.x + 1,
        quiet: longer,
        size: largest.x,
        last: change.x,
    }
    advance = [
        assign({x: new.x, least: entry[3], most: entry[4]} | maxima, add={unsettled: entry[1], records: entry[2]}),
        assign(verdict | dict.fromkeys(totals, 0)),
    ]
    begin = [
        assign({x: guess.x, least: np.inf, most: 0}),
        assign({going: 1, quiet: 1} | dict.fromkeys([size, count, *totals], 0)),
    ]
    check = Stop(failed, lambda w: _failure(last.of(w)[0], quiet.of(w)[0]))
    miss = memory.like(x)
    root = Root([begin, While(going, [body, advance])], [x], [miss], [body, assign({miss: x.x - new.x})], (), ())
    recording.program.append([root, check])
    return symbols(recording.schedule.read(x), shape)
