"""A flow through events whose handlers change the state."""

import numpy as np
import pytest

import discmech as dm
from discmech.methods import Composition

from support.examples import assert_close
from support.flows import arm, check_derivatives

SYSTEM = dm.System(1, lambda q, v, g: v @ v / 2 + g * np.cos(q[0]), parameters={"g": 9.81, "e": 0.8, "wall": -0.3})
IMPACT = dm.Event(lambda q, v, wall: q[0] - wall, direction=-1, handler=lambda q, v, e: (q, -e * v), name="impact")
KICK = dm.Event(every=0.25, handler=lambda q, v, t: (q, v + t * q / 9), name="kick")
FALL = dm.System(1, lambda q, v: v @ v / 2 - 2 * q[0])
BOUNCE = dm.Event(lambda q, v: q[0], direction=-1, handler=lambda q, v: (q, -v / 2), name="bounce")


def swinging(*events, t_end=1.0):
    return dm.Problem(SYSTEM, q0=[1], t_end=t_end, events=events)


def test_an_impact_has_the_derivative_of_its_saltation_matrix():
    X, J = dm.flow(swinging(IMPACT), "galerkin6", h=0.02).jacobian()
    assert_close(X[-1], [0.5367897961, 1.8243736793], 3e-10)
    assert_close(J["x0"][-1, :, 0], [0.722021304, 0.9104344125], 1e-9)


@pytest.mark.parametrize("method", ["del", "verlet", Composition("del", order=4)], ids=str)
def test_the_derivative_is_that_of_the_split_step(method):
    problem = swinging(IMPACT, KICK, t_end=3.005)
    J = check_derivatives(problem, method, h=0.02).jacobian()[1]
    ends = [dm.integrate(problem.replace(parameters={"wall": -0.3 + x}), method, h=0.02).v for x in (1e-6, -1e-6)]
    assert_close(J["parameters"]["wall"][:, 1:], (ends[0] - ends[1]) / 2e-6, 1e-7)


def test_events_go_with_efforts_and_batches():
    f = check_derivatives(swinging(IMPACT, KICK), h=0.02, period=0.1)
    assert np.array_equal(f([[0.1, 0], [1, 0]])[1], f())


def test_a_handler_whose_result_is_projected():
    event = dm.Event(lambda q, v, t: t - 0.2 - q[0] / 9, handler=lambda q, v: (q, v / 2 + 0.1), project=True)
    check_derivatives(dm.models.double_spherical_pendulum().replace(t_end=0.7, events=[event]), h=0.01)


@pytest.mark.parametrize("method", ["rattle", "joint-del", "joint-rk4"])
def test_a_mechanism_with_efforts(method):
    stop = dm.Event(lambda joint: joint.position - 0.2, joints="shoulder", handler=lambda q, v: (q, -v / 2))
    X = check_derivatives(arm().problem(t_end=0.4, events=[stop]), method, h=0.02, period=0.04)()
    assert X[:, 0].max() < 0.2 and X[:, 2].min() < -0.1


def test_a_handler_may_change_auxiliary_states():
    state = dm.Auxiliary(lambda q, v, z: v[0] ** 2 - z, initial=0.3)
    system = dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0]), forces=lambda q, v, z: -z * v, auxiliary={"z": state})
    event = dm.Event(lambda q, v, z: q[0] - z, handler=lambda q, v, z: (q, v, {"z": -z - 1}))
    assert check_derivatives(dm.Problem(system, q0=[1], t_end=2, events=[event]), h=0.02)()[:, 2].min() < -1


def test_an_event_just_at_the_end_of_a_step():
    # Dropped from the height a, the ball lands at √a, and is then at (t - √a)(2√a - t).
    problem = dm.Problem(FALL, q0=[1], t_end=1.5, events=[BOUNCE])
    assert_close(dm.flow(problem, h=0.125, save_every=12).jacobian()[1]["x0"][-1, 0, 0], 1.5 * 1.5 - 2, 1e-13)
    with pytest.raises(dm.ModelError, match="'bounce' occurs just at t = 1, where the state is saved"):
        dm.flow(problem, h=0.125)()


def test_an_event_without_a_handler_changes_nothing():
    watched = dm.flow(swinging(dm.Event(lambda q, v: q[0])), h=0.02).jacobian()[1]
    assert np.array_equal(watched["x0"], dm.flow(swinging(), h=0.02).jacobian()[1]["x0"])


def test_a_function_that_jumps_across_zero_is_refused():
    def falling(function):
        event = dm.Event(function, direction=-1, handler=lambda q, v: (q, v / 2), name="brake")
        return dm.Problem(FALL, q0=[1], v0=[-0.1], t_end=1, events=[event])

    gated = dm.flow(falling(lambda q, v: np.where(q[0] < 0.6, v[0], 1.0)), h=0.02)
    for derivative in (gated.jacobian, lambda: gated.vjp()[1](gated())):
        with pytest.raises(dm.ModelError, match="the function of the event 'brake' jumps across zero"):
            derivative()
    assert_close(check_derivatives(falling(lambda q, v: np.maximum(q[0] - 0.6, v[0])), h=0.02)(), gated(), 1e-13)


def test_what_has_no_derivative_is_refused():
    def branching(q, v):
        return q, -v if v[0] < 0 else v

    with pytest.raises(dm.ModelError, match="The handler of the event 'odd' cannot be traced"):
        dm.flow(swinging(dm.Event(lambda q, v: q[0], handler=branching, name="odd")), h=0.02)
    with pytest.raises(dm.ModelError, match=r"The event 'end' stops the run at t = 0\.53"):
        dm.flow(swinging(dm.Event(lambda q, v: q[0], stop=True, name="end")), h=0.02)()
    twin = dm.Event(lambda q, v: 2 * q[0] + 0.6, direction=-1, handler=lambda q, v: (q, v / 2), name="twin")
    with pytest.raises(dm.ModelError, match="'twin' coincides with the event 'impact'"):
        dm.flow(swinging(IMPACT, twin), h=0.02)()
