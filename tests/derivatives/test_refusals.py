"""A flow says what it cannot differentiate, and what is wrong with its arguments."""

import numpy as np
import pytest

import discmech as dm
from discmech.methods import Adaptive, Stepper

from support.flows import arm, damped_pendulum

PYTHON_LAW = dm.Controller(lambda state: -state.v, period=0.1)
THIN_ROD = dm.Mechanism([dm.Body("rod", 1, [0, 1, 1], [1, 0, 0])], [dm.joints.Spherical("ground", "rod", at=[0, 0, 0])])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: dm.flow(p, "dop853", h=0.1), "'dop853', because it chooses its own steps"),
        (lambda p: dm.flow(p, Adaptive("del"), h=0.1), "because it chooses its own steps"),
        (lambda p: dm.flow(p, Stepper(lambda s, t, q, p, h: (q + h * p, p)), h=0.1), "whose step is plain Python"),
        (lambda p: dm.flow(p.replace(controller=PYTHON_LAW), h=0.1), "law is plain Python. Give it traced=True"),
        (lambda p: dm.flow(dm.models.bouncing_pendulum(), h=0.1), "rigid contact"),
        (lambda p: dm.flow(THIN_ROD.problem(t_end=1), h=0.1), "rotation of body 'rod'"),
        (lambda p: dm.flow(dm.models.double_four_bar(), "joint-rk4", h=0.1), "'joint-rk4' on this model"),
        (lambda p: dm.flow(p.system, h=0.1), "flow needs a dm.Problem"),
        (lambda p: dm.flow(p, h=0.1, period=0.25), "whole multiple of h"),
        (lambda p: dm.flow(p, h=1e-12), "The saved states would take"),
        (lambda p: dm.flow(p, h=0.1)([1, 2, 3]), r"x0 must have shape \(2,\)"),
        (lambda p: dm.flow(p, h=0.1)([1, np.nan]), "x0 must be finite"),
        (lambda p: dm.flow(p, h=0.1)(np.zeros((0, 2))), "at least one member"),
        (lambda p: dm.flow(p, h=0.1)(parameters={"kk": 1}), "Did you mean 'k'"),
        (lambda p: dm.flow(p, h=0.1)(efforts=np.zeros(5)), "takes no efforts"),
        (lambda p: dm.flow(p, h=0.1, period=1)(efforts=np.zeros((4, 1))), r"efforts must have shape \(5, 1\)"),
        (lambda p: dm.flow(p, h=0.1, period=1)(np.zeros((2, 2)), None, np.zeros((3, 5, 1))), r"shape \(2, 5, 1\)"),
        (lambda p: dm.flow(p, h=0.1).jacobian(wrt="q0"), "Unknown input 'q0'"),
        (lambda p: dm.flow(p, h=0.1).jacobian(wrt="efforts"), "takes no efforts"),
        (lambda p: dm.flow(p, h=0.1).vjp()[1](np.zeros((50, 2))), r"gradient by the states must have shape \(51, 2\)"),
        (lambda p: dm.flow(p, h=0.1).jvp()[1]([1, 0]), "The changes must be a dict"),
        (lambda p: dm.flow(p, h=0.1).jvp()[1]({"k": 1}), "Unknown input 'k'"),
        (lambda p: dm.flow(arm().problem(t_end=1), h=0.1)(parameters={"m": -1}), "must not be negative"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(dm.ModelError, match=message):
        make(damped_pendulum())


def test_an_infinite_slope_is_no_silent_zero():
    system = dm.System(1, lambda q, v, k: v @ v / 2 - np.sqrt(k) * q @ q, parameters={"k": 0.0})
    f = dm.flow(dm.Problem(system, q0=[1], t_end=1), h=0.5)
    for derivative in (f.jacobian, lambda: f.vjp()[1](np.ones((3, 2)))):
        with pytest.raises(dm.ModelError, match="derivative of the states by k is not finite"):
            derivative()
    assert np.array_equal(f.jacobian(wrt="x0")[1]["x0"][-1], [[1, 1], [0, 1]])


def test_an_explicit_method_on_redundant_constraints():
    system = dm.System(2, lambda q, v: v @ v / 2 - q[1], constraints=lambda q: [q @ q - 1, np.sqrt(q @ q) - 1])
    f = dm.flow(dm.Problem(system, q0=[1, 0], t_end=0.1), "rk4", h=0.1)
    with pytest.raises(dm.ModelError, match="An explicit method has none on redundant constraints"):
        f.jacobian()


def test_a_parameter_that_nothing_reads():
    f = dm.flow(dm.Problem(dm.System(1, lambda q, v: v @ v, parameters={"k": 1.0}), q0=[1], t_end=1), h=0.5)
    with pytest.warns(dm.ModelWarning, match="A new value of 'k' changes nothing"):
        f.jacobian(parameters={"k": 2})


def test_a_step_that_fails_says_when():
    f = dm.flow(dm.Problem(dm.System(1, lambda q, v: v @ v / 2 - np.sqrt(q[0])), q0=[1], t_end=9), h=0.1)
    with pytest.raises(dm.StepError, match=r"could not go on from t = 1\.9: the Lagrangian is not finite"):
        f.jacobian()


def test_a_start_that_cannot_reach_the_constraints():
    f = dm.flow(dm.models.double_spherical_pendulum().replace(t_end=0.1), h=0.1)
    with pytest.raises(dm.ModelError, match="No run can start from x0"):
        f(np.zeros(12))


def test_the_monitors_of_a_run_warn_of_any_member():
    system = dm.System(1, lambda q, v: v @ v / 2 - np.where(q[0] > 1, 0.1, 0.0))
    f = dm.flow(dm.Problem(system, q0=[0], t_end=1), h=0.1)
    f([[0, 0], [0, 0.5]])
    with pytest.warns(dm.ModelWarning, match="jump"):
        f([[0, 0], [0.03, 2], [0, 0.5]])
