"""Conversions between the forms of a rotation."""

import casadi as ca
import numpy as np
import pytest

from discmech._compile.tracing.symbol import column, symbols
from discmech._multibody import rotations

from support.examples import assert_close


@pytest.mark.parametrize("angle", [0, 1e-17, 1e-12, 1e-6, 0.0199, 0.0201, 1, 3])
def test_a_rotation_vector_and_two_of_its_derivatives_are_accurate_at_any_angle(angle):
    """A turn about a fixed axis, at the angle x, has the rotation vector x times that axis."""
    x, axis = ca.SX.sym("x"), np.array([2, -3, 6]) / 7
    quaternion = symbols(ca.vertcat(ca.cos(x / 2), ca.sin(x / 2) * axis), (4,))
    vector = column(rotations.rotation_vector(rotations.matrix(quaternion)))
    rate = ca.jacobian(vector, x)
    found = ca.Function("f", [x], [ca.horzcat(vector, rate, ca.jacobian(rate, x))])(angle).full()
    assert_close(found[:, 0], angle * axis, 1e-15 * angle)
    assert_close(found[:, 1:], np.outer(axis, [1, 0]), 1e-13)
