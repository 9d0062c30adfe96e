"""A function of joints alone, rewritten in their coordinates, so that joint space need not find the bodies for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca

from .._checks import Indices
from .._compile.tracing.graph import operate
from .._compile.tracing.symbol import SX, Symbol, column, elements, stacked, symbols
from .._model.originals import UsersTerm
from .frames import JointFrames
from .joint import Joint


@dataclass(frozen=True, eq=False)
class MechanismTerm(UsersTerm):
    """`in_coordinates` is as `function`, but its q and v are those of the joints `arguments`, one after another.

    A force's gives its efforts in those joints.
    """

    in_coordinates: ca.Function | None = None
    arguments: Indices | None = None


def _rewritten(expression: SX, known: dict[int, SX], forbidden: set[int]) -> SX | None:
    """With the `known` nodes in place of those with their hashes, unless a forbidden one is left."""
    outputs = elements(ca.densify(expression))
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        if (key := node.element_hash()) in known:
            continue
        if key in forbidden:
            return None
        operands = [node.dep(k) for k in range(node.n_dep())]
        if missing := [x for x in operands if x.element_hash() not in known]:
            waiting += [node, *missing]
        else:
            values = [Symbol(known[x.element_hash()]) for x in operands]
            known[key] = operate(node.op(), *values).sx if values else node
    return stacked([known[x.element_hash()] for x in outputs])


def in_coordinates(
    result: SX, kinds: Sequence[Joint], joints: Sequence[JointFrames], inputs: Sequence[SX]
) -> ca.Function | None:
    """None if the result depends on the bodies' q and v, which are the first `inputs`, other than through the joints.

    A joint's discrete states count as up to date.
    """
    known: dict[int, SX] = {}
    positions, velocities = ([ca.SX.sym(x, kind._size) for kind in kinds] for x in "qv")
    for kind, joint, q, v in zip(kinds, joints, positions, velocities, strict=True):
        fresh = {"_discrete_states": column(kind._discrete_states(symbols(q, (-1,)))), "_position": q, "_velocity": v}
        for name in fresh.keys() & vars(joint):  # those that the function has asked for
            pairs = zip(elements(column(vars(joint)[name])), elements(fresh[name]), strict=True)
            known |= {old.element_hash(): new for old, new in pairs if not old.is_constant()}
    value = _rewritten(result, known, {x.element_hash() for x in elements(ca.vertcat(*inputs[:2]))})
    if value is None:
        return None
    return ca.Function("term", [ca.vertcat(*positions), ca.vertcat(*velocities), *inputs[2:]], [value])
