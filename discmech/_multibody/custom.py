"""A user's joint, from its transform X(q) alone.

Joint space uses the transform as it is. In maximal coordinates the joint's coordinates are those whose pose is
nearest to the child's, and its equations say that the two poses agree.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, cast

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.lock import compiling
from .._compile.tracing.graph import held
from .._compile.tracing.symbol import SX, Untraceable, column, elements, symbols
from .._compile.tracing.trace import named_arguments, trace
from .._errors import ModelError
from . import rotations
from .frames import Frame, JointFrames
from .joint import Joint, Pose

#: Gauss-Newton steps from the last coordinates, and then the steps that derivatives see.
_SEARCH, _POLISH = 4, 3
#: The most that the latter may move the pose, as a share of the joint's length, if the former converged.
_SETTLED = 1e-6


class Custom(Joint):
    """A joint with `size` coordinates, whose velocities are their rates.

    `transform(q)` returns `(translation, rotation)`: how the child is turned about the point `at`, and then moved.
    Both are in axes that move with the parent, and are the world's as assembled, which is at q = 0. The rotation
    is a 3x3 matrix or a quaternion of any length. q is one number if `size` is 1.

    `parent` and `child` name the two bodies, and either may be "ground". `name` is by default "parent-child". `at` is
    in world axes, as assembled. `size` is at most 6.

    In maximal coordinates, q is that whose pose is nearest to the child's, and is searched for from its last value. If
    it is more than about half a radian from there, the run reports that the joint is not finite. 'energy-momentum'
    keeps the energy to round-off while a step moves q by less than about 0.03 rad.
    """

    def __init__(
        self,
        parent: str,
        child: str,
        *,
        at: ArrayLike,
        transform: Callable[[Any], Any],
        size: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(parent, child, name)
        self._place(_checks.array(f"The point `at` {self._of}", at))
        self._size, self._transform = _checks.count(f"The size {self._of}", size), transform
        if self._size > 6:
            raise ModelError(f"The size {self._of} is {size}, but a body has only six freedoms.")
        label = f"the transform {self._of}"
        named_arguments(transform, label, ["q"], ())
        with compiling():
            q = ca.SX.sym("q", self._size)
            given, _ = trace(self._checked, label, symbols(q, (-1,) if self._size > 1 else ()))
            self._function = _from_assembled(q, given, self._of)
            slopes = ca.Function("slopes", [q], [ca.jacobian(self._function(q), q)])(0).full()
        if not np.isfinite(slopes).all() or np.linalg.matrix_rank(slopes, rtol=1e-9) < self._size:
            raise ModelError(f"At q = 0, the coordinates {self._of} do not move the child in {size} different ways.")

    @property
    def size(self) -> int:
        """How many coordinates it has."""
        return self._size

    @property
    def transform(self) -> Callable[[Any], Any]:
        """The function of its coordinates that it was given."""
        return self._transform

    def _checked(self, q: Any) -> Any:
        result = self._transform(q)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Untraceable("it must return (translation, rotation)")
        shapes = [np.shape(np.array(x, dtype=object)) for x in result]
        if shapes[0] != (3,) or shapes[1] not in ((4,), (3, 3)):
            raise Untraceable(
                "it must return three numbers, then a quaternion or a 3x3 matrix, "
                f"but their shapes are {shapes[0]} and {shapes[1]}"
            )
        return result

    @property
    def _kind(self) -> Hashable:
        return Custom, id(self._transform), self._size

    def _geometry(self, parent: Array, child: Array) -> tuple[Array, Array, float]:
        """The constant is the length that weighs a turn against a displacement."""
        at = super()._geometry(parent, child)[0]
        return at, at, float(np.linalg.norm(child - at) or np.linalg.norm(parent - at) or 1.0)

    def _frames(self, p: Frame, c: Frame, constant: Any, discrete_states: Any) -> JointFrames:
        return _Nearest(self, p, c, constant, discrete_states)

    def _discrete_states(self, coordinates: Any) -> list[Any]:
        return list(coordinates)

    def _strayed(self, coordinates: Any, discrete_states: Any) -> Any:
        return np.abs(coordinates - discrete_states).max() > 0  # they have no known scale

    @staticmethod
    def _equations(p: Frame, c: Frame, constant: Any) -> list[Any]:
        raise NotImplementedError("They depend on the discrete states, so its frames give them.")

    def _pose(self, x: Any, constant: Any) -> Pose:
        pose = symbols(self._function(column(x)), (-1,)) if x.dtype == object else self._function(x).full().ravel()
        return pose[:3], pose[3:7]


def _from_assembled(q: SX, given: SX, of: str) -> Any:
    """X(q) X(0)⁻¹ as a function, whose result is the translation, the quaternion, and the matrix by rows."""
    home = ca.Function("home", [q], [given])(0).full().ravel()
    if not np.isfinite(home).all() or not home[3:].any():
        raise ModelError(f"The transform {of} is not defined at q = 0.")
    shift, turn = symbols(given[:3], (3,)), symbols(given[3:], (-1,))
    if len(turn) == 4:
        turn = rotations.product(turn, rotations.conjugate(home[3:]))
        quaternion = turn * (1 / np.linalg.norm(turn))
        matrix = rotations.matrix(turn) * (1 / (turn @ turn))
    else:
        for point in (0.0, 0.01):
            R = ca.Function("turn", [q], [given[3:]])(point).full().reshape(3, 3)
            if np.abs(R.T @ R - np.eye(3)).max() > 1e-12 or np.linalg.det(R) < 0:
                raise ModelError(f"The matrix from the transform {of} is not a rotation at q = {point:g}.")
        matrix = turn.reshape(3, 3) @ home[3:].reshape(3, 3).T
        quaternion = rotations.from_matrix(matrix)
    return ca.Function("pose", [q], [ca.densify(column([shift - matrix @ home[:3], quaternion, matrix]))])


def _pseudoinverse(S: SX) -> SX:
    return ca.ldl_solve(ca.densify(S.T), *ca.ldl(ca.densify(S.T @ S), False))


def _complement(S: SX) -> SX:
    """Orthonormal columns that are perpendicular to those of S, by Householder's reflections."""
    Q = ca.SX.eye(6)
    for k in range(S.size2()):
        mirror = ca.densify(Q.T @ S[:, k])
        mirror[:k] = 0
        mirror[k] += ca.copysign(ca.norm_2(mirror), mirror[k])
        Q = Q - (Q @ mirror) @ (2 / ca.sumsqr(mirror) * mirror.T)
    return Q[:, S.size2() :]


class _Nearest(JointFrames):
    """The search for the coordinates starts from the discrete states, which hold the last step's."""

    _kind: Custom

    @cached_property
    def _mismatch(self) -> Callable[[SX], tuple[SX, SX]]:
        """For some coordinates: six lengths from their pose to the child's, and the derivative of those."""
        p, c, size = self._parent, self._child, self._kind._size
        x, relative = ca.SX.sym("x", size), ca.SX.sym("relative", 13)
        pose, given = symbols(self._kind._function(x), (-1,)), symbols(relative, (-1,))
        left = given[3:12].reshape(3, 3) @ pose[7:].reshape(3, 3).T
        turn = [given[12] / 2 * (left[i - 1, i - 2] - left[i - 2, i - 1]) for i in range(3)]
        error = column([given[:3] - pose[:3], turn])
        function = ca.Function("mismatch", [x, relative], [error, ca.jacobian(error, x)])
        actual = column([(c.position - p.position) @ p.rotation, p.rotation.T @ c.rotation, self._constant])
        return lambda coordinates: cast(tuple[SX, SX], function(coordinates, actual))

    @cached_property
    def _position(self) -> Any:
        # Differentiating the whole search would take minutes. Each step from its end makes one more derivative exact.
        x = column(self._discrete_states)
        for _ in range(_SEARCH):
            error, slope = self._mismatch(x)
            x = x - _pseudoinverse(slope) @ error
        found = x = held(x)
        slope = held(self._mismatch(x)[1])
        inverse = _pseudoinverse(slope)
        for _ in range(_POLISH):
            x = x - inverse @ self._mismatch(x)[0]
        moved = held(ca.sumsqr(slope @ (x - found)))
        # The mismatch vanishes for a half turn too, where the trace of the rotation that is left is -1 and not 3.
        relative = column(self._parent.rotation.T @ self._child.rotation)
        aligned = held(ca.dot(relative, self._kind._function(found)[7:])) > 1
        settled = moved <= (_SETTLED * column(self._constant)) ** 2
        return symbols(x + ca.if_else(ca.logic_and(settled, aligned), 0, np.nan), (-1,))

    def _equations(self) -> Any:
        across = _complement(self._slope_at_discrete_states())
        return symbols(across.T @ self._mismatch(column(self._position))[0], (-1,))

    def _slope_at_discrete_states(self) -> SX:
        """The joint's free directions where the step began, which do not depend on where the child now is."""
        x = ca.SX.sym("x", self._kind._size)
        pose = self._kind._function(x)
        axes = symbols(pose[7:], (3, 3)).T
        slopes = []
        for coordinate in elements(x):
            rates = symbols(ca.jacobian(pose, coordinate), (-1,))
            spin = sum(map(rotations.cross, axes, rates[7:].reshape(3, 3).T)) / 2
            slopes.append(column([rates[:3], self._constant * spin]))
        return ca.substitute(ca.horzcat(*slopes), x, column(self._discrete_states))

    def _next_discrete_states(self) -> list[Any]:
        return list(self._position)
