"""The loops that execute a sequence of programs while writing a tape, and then their derivatives from that tape.

Together the programs compute a vector of outputs from a vector of inputs. A *turn* is a program's number, the place
in the inputs of what it takes, and the place in the outputs of what it gives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba

from ..._checks import Array, Indices
from ..caching import cached
from .loops import execute

#: Each program's lists of slots: those that are taped before it and after it, and those that it takes and gives.
BEFORE, AFTER, TAKES, GIVES = range(4)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Ragged(NamedTuple):
    """Arrays of different lengths. Number k is `entries[ends[k] : ends[k + 1]]`."""

    entries: Indices
    ends: Indices


def _compiled(function: _Function) -> _Function:
    return cast(_Function, cached(numba.njit, function, nogil=True, _nrt=False))


def _inlined(function: _Function) -> _Function:
    return cast(_Function, numba.njit(function, inline="always"))


@_inlined
def _count(lists: Ragged, k: int) -> int:
    return int(lists.ends[k + 1] - lists.ends[k])


@_inlined
def _read(w: Array, lists: Ragged, k: int, into: Array, first: int) -> None:
    start = lists.ends[k]
    for j in range(_count(lists, k)):
        into[numba.uint64(first + j)] = w[numba.uint64(lists.entries[numba.uint64(start + j)])]


@_inlined
def _write(w: Array, lists: Ragged, k: int, values: Array, first: int) -> None:
    start = lists.ends[k]
    for j in range(_count(lists, k)):
        w[numba.uint64(lists.entries[numba.uint64(start + j)])] = values[numba.uint64(first + j)]


@_inlined
def _fill(w: Array, lists: Ragged, k: int, value: float) -> None:
    for j in range(lists.ends[k], lists.ends[k + 1]):
        w[numba.uint64(lists.entries[j])] = value


@_inlined
def _any(values: Array, first: int, count: int) -> bool:
    j = first
    while j < first + count and values[j] == 0:
        j += 1
    return j < first + count


@_compiled
def record(
    codes: Ragged,
    lists: Ragged,
    own: Ragged,
    turns: Indices,
    numbers: Array,
    width: int,
    w: Array,
    states: Array,
    inputs: Array,
    outputs: Array,
    tapes: Array,
) -> tuple[int, int, int]:
    """Take each of the `states` through the turns. `inputs`, `outputs` and `tapes` have a row for each state.

    Program k has the `lists` from 4k on, in which each slot stands for `width` lanes. The first of the `own` lists
    holds a state, and each of the others takes a column of `numbers` before every turn. Empty tapes are not written.
    Returns the state and the turn at which a program stopped, and its status.
    """
    for member in range(len(states)):
        _write(w, own, 0, states[member], 0)
        tape, at = tapes[member], 0
        for turn in range(len(turns)):
            k = turns[turn, 0]
            for column in range(numbers.shape[1]):
                _fill(w, own, column + 1, numbers[turn, column])
            _write(w, lists, 4 * k + TAKES, inputs[member], width * turns[turn, 1])
            if len(tape):
                _read(w, lists, 4 * k + BEFORE, tape, at)
                at += _count(lists, 4 * k + BEFORE)
            status = execute(codes.entries[codes.ends[k] : codes.ends[k + 1]], w)
            if status:
                return member, turn, status
            if len(tape):
                _read(w, lists, 4 * k + AFTER, tape, at)
                at += _count(lists, 4 * k + AFTER)
            _read(w, lists, 4 * k + GIVES, outputs[member], width * turns[turn, 2])
        _read(w, own, 0, states[member], 0)
    return 0, 0, 0


@_compiled
def sweep(
    codes: Ragged,
    lists: Ragged,
    own: Ragged,
    turns: Indices,
    backwards: bool,
    width: int,
    w: Array,
    tapes: Array,
    states: Array,
    seeds: Array,
    results: Array,
) -> tuple[int, int, int]:
    """Take derivatives through the turns, for each of the `tapes` and in each direction.

    Code 2k is the replay of program k, and the next is its tangent, or its adjoint if the sweep goes `backwards`. What
    is taken and given, and the state in the first of the `own` lists, are derivatives. `states`, `seeds` and `results`
    have a page for each tape and a row for each direction. One page of seeds may serve all tapes, and so may one page
    of states, which then start from zero. The results are added to what is there.

    Returns the turn at which a program stopped, its code, and its status.
    """
    source, target = (GIVES, TAKES) if backwards else (TAKES, GIVES)
    directions, size = states.shape[1], states.shape[2]
    for member in range(len(tapes)):
        tape, state, seed = tapes[member], states[member % len(states)], seeds[member % len(seeds)]
        if member >= len(states):
            state[:] = 0.0
        at = len(tape) if backwards else 0
        _write(w, own, 0, state[0], 0)
        for count in range(len(turns)):
            turn = len(turns) - 1 - count if backwards else count
            k = turns[turn, 0]
            middle = at - _count(lists, 4 * k + AFTER) if backwards else at + _count(lists, 4 * k + BEFORE)
            first = middle - _count(lists, 4 * k + BEFORE)
            at = first if backwards else middle + _count(lists, 4 * k + AFTER)
            _write(w, lists, 4 * k + BEFORE, tape, first)
            _write(w, lists, 4 * k + AFTER, tape, middle)
            status = execute(codes.entries[codes.ends[2 * k] : codes.ends[2 * k + 1]], w)
            if status:
                return turn, 2 * k, status
            code = codes.entries[codes.ends[2 * k + 1] : codes.ends[2 * k + 2]]
            start, seeded = lists.ends[4 * k + source], _count(lists, 4 * k + source)
            taken, given = width * turns[turn, source - 1], width * turns[turn, target - 1]
            for d in range(directions):
                if directions > 1:
                    if not (_any(seed[d], taken, seeded) or _any(state[d], 0, size)):
                        continue
                    _write(w, own, 0, state[d], 0)
                for j in range(seeded):
                    slot = lists.entries[start + j]
                    w[slot] = seed[d, taken + j] + (w[slot] if backwards else 0.0)
                status = execute(code, w)
                if status:
                    return turn, 2 * k + 1, status
                for j in range(_count(lists, 4 * k + target)):
                    slot = lists.entries[lists.ends[4 * k + target] + j]
                    results[member, d, given + j] += w[slot]
                    w[slot] = 0.0 if backwards else w[slot]
                if directions > 1:
                    _read(w, own, 0, state[d], 0)
        if directions == 1:
            _read(w, own, 0, state[0], 0)
    return 0, 0, 0
