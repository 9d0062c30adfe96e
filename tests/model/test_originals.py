"""A user's function is compared with its trace, and a parameter that nothing reads is pointed out."""

import itertools
import pickle
import threading
from functools import partial

import casadi as ca
import numpy as np
import pytest

import discmech as dm
from discmech import constraints, forces, joints
from discmech._methods import registry
from discmech._portable import packed
from discmech._run.unread import warn_of_unread

from support.examples import assert_close

X, Y, Z = np.eye(3)


def free(q, v):
    return np.sum(v * v) / 2


def pendulum(**parts):
    hinge = joints.Revolute("ground", "bob", at=0 * X, axis=Y, name="pin")
    return dm.Mechanism([dm.Body("bob", 2, inertia=(1, 2, 2.5), position=X)], [hinge], **parts)


def start(system, **options):
    return dm.Problem(system, **{"q0": np.zeros(system.dim), "t_end": 1} | options)


def slider(f):
    return joints.Custom("ground", "bob", at=X, transform=lambda q: ([q * f(), 0, 0], [1, 0, 0, 0]))


#: What is named, and a problem in which that function calls f.
PLACES = {
    "The Lagrangian": lambda f: start(dm.System(1, lambda q, v: free(q, v) - f() * q[0])),
    "The force function": lambda f: start(dm.System(1, free, forces=lambda q, v: f() * v)),
    "The constraint function": lambda f: start(dm.System(2, free, constraints=lambda q: q[0] - f() * q[1])),
    "The symmetry 'shift'": lambda f: start(dm.System(1, free, symmetries={"shift": lambda q: [f()]})),
    "Force term 'kick'": lambda f: start(
        dm.System((3, 1), free, forces=[dm.Term(lambda q, v: f() * q, [[0], [2]], name="kick")])
    ),
    "the event 'hit'": lambda f: start(dm.System(1, free), events=[dm.Event(lambda q, v: q[0] - f(), name="hit")]),
    "the event 'turn'": lambda f: pendulum().problem(
        t_end=1, events=[dm.Event(lambda j: j.position - f(), joints="pin", name="turn")]
    ),
    "The force 'well'": lambda f: pendulum(
        forces=[forces.Potential(lambda b: f() * b.point(2 * X)[2], bodies="bob", name="well")]
    ).problem(t_end=1),
    "The force 'drag'": lambda f: pendulum(
        forces=[forces.Force(lambda j: -f() * j.velocity, joints="pin", name="drag")]
    ).problem(t_end=1),
    "The force 'motor'": lambda f: pendulum(forces=[forces.Actuator("pin", lambda t: f(), name="motor")]).problem(
        t_end=1
    ),
    "The force 'wind'": lambda f: pendulum(forces=[forces.Wrench("bob", force=lambda t: f() * X, name="wind")]).problem(
        t_end=1
    ),
    "The constraint 'drive'": lambda f: pendulum(
        constraints=[constraints.Prescribed("pin", lambda t: f() * t**2, name="drive")]
    ).problem(t_end=1),
    "The transform": slider,
}


@pytest.mark.parametrize("place", PLACES)
def test_random_numbers_are_refused_wherever_they_are_drawn(place):
    PLACES[place](lambda: 0.7)
    with pytest.raises(dm.ModelError, match=f"{place}.* gives different results for the same arguments"):
        PLACES[place](np.random.default_rng(0).normal)


def test_a_memory_is_refused():
    calls, total = itertools.count(), [0.0]

    def integral(q, v):
        total[0] = total[0] + 0.01 * q
        return -total[0]

    for force in (integral, lambda q, v: q * next(calls)):
        with pytest.raises(dm.ModelError, match="memory of earlier calls"):
            dm.System(1, free, forces=force)


def forgiving(q, v):
    try:
        return [max(q[0], 0.1), 0]
    except TypeError:
        return [0, 0]


@pytest.mark.parametrize(
    "force",
    [
        forgiving,
        lambda q, v: q if isinstance(q[0], float) else 2 * q,
        lambda q, v: ~(1 * (q > 0)),
        lambda q, v: np.asarray((q[0] * np.array([[2, 1], [1, 3]]).view(np.matrix)) ** 2)[0],
    ],
)
def test_an_idiom_that_traces_wrongly_is_refused(force):
    with pytest.raises(dm.ModelError, match="force function does not give on symbols what it gives on numbers"):
        dm.System(2, free, forces=force)


def test_a_difference_that_shows_only_at_the_initial_data_is_refused_each_time():
    term = dm.Term(
        lambda q, v, wall: q * ((q[0, 0] > 2 + wall) * 1 & 2), np.arange(50)[:, None], parameters={"wall": 9}
    )
    system = dm.System((50, 1), free, forces=[term])
    problem = start(system)
    for _ in range(10):
        with pytest.raises(dm.ModelError, match=r"Force term 0 does not give.*At the initial data.* 12 as traced"):
            problem.replace(q0=12 * (np.arange(50) == 49))


@pytest.mark.parametrize("q0", [(0, 0), (0.1, 0.3), (1, 1), (1e9, 1e9 + 1), (1e-200, -1e-170)])
@pytest.mark.parametrize(
    "force",
    [
        lambda q, v: (q + 1e15) - 1e15,
        lambda q, v: (q + 1e9) ** 2 - 1e18 - 2e9 * q,
        lambda q, v: np.sin(q) ** 2 + np.cos(q) ** 2 - 1,
        lambda q, v: np.sign(q**5 - q * q * q * q * q),
        lambda q, v: np.where(np.log10(q * 1e4) >= 3, 5.0, -5.0) + (q**3 >= 0.1**3) + np.floor(np.cbrt(q * 1e4)),
        lambda q, v: np.where(q > 0, np.log(q), 1.0) + q / q + 0 * np.sqrt(-1 - q * q),
        lambda q, v: q.astype(np.float32) - q[::-1],
        lambda q, v: np.linalg.solve(np.outer(q, q) + 1e-15 * np.eye(2), q),
        lambda q, v: np.sin(1e17 * q**3),
        lambda q, v: [q[0].sin(), q[1].cos()],
        lambda q, v: q.__imul__(2),
        lambda q, v, t: q * ((t > 0) * (t < 5) + (t > -1) * (t < 6)),
        lambda q, v, t: q * ~(t > 1),
        lambda q, v, t: np.interp([t, 1], q, q),
    ],
)
def test_rounding_switches_and_nan_are_no_disagreement(force, q0):
    start(dm.System(2, free, forces=force), q0=q0)


@pytest.mark.parametrize("cancelling", [lambda q: (q + 1e15) - 1e15, lambda q: (np.exp(q) + 1e25) - 1e25])
def test_cancellation_is_told_from_a_disagreement_without_a_longer_float(cancelling, monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)  # as on Windows and on Apple silicon
    start(dm.System(2, free, forces=lambda q, v: cancelling(q)), q0=(0.1, 0.3))
    with pytest.raises(dm.ModelError, match="entry 1 of its result"):
        dm.System(2, free, forces=lambda q, v: [cancelling(q[0]), isinstance(q[1], float) * q[1]])
    assert ca.GlobalOptions.getSimplificationOnTheFly()


def test_an_observer_that_traces_wrongly_away_from_the_start_is_called_instead():
    def speed(q, v):
        return v[0] if isinstance(v[0], float) else 2 * v[0]

    run = dm.integrate(start(dm.System(1, lambda q, v: free(q, v) + q[0])), h=0.5, observe={"speed": speed})
    assert_close(run.observed["speed"], [0, 0.5, 1], 1e-14)


def test_a_value_that_changed_after_tracing_is_kept_with_one_warning():
    settings = {"drag": 1.0}
    system = dm.System(1, free, forces=lambda q, v: -settings["drag"] * v)
    start(system)
    settings["drag"] = 3.0
    with pytest.warns(dm.ModelWarning, match="force function reads a value from outside.*keeps the old value"):
        start(system)
    assert start(system).system.at([0], [2]).forces == [-2]


def test_systems_made_in_a_loop_keep_their_values_in_silence():
    systems = [dm.System(1, free, forces=lambda q, v: -k * q) for k in (1, 2, 3)]  # noqa: B023
    assert [start(system).system.at([1], [0]).forces[0] for system in systems] == [-1, -2, -3]


def test_a_method_that_traces_a_changed_function_again_says_so():
    settings = {"k": 1.0}
    problem = pendulum(forces=[forces.JointSpring("pin", stiffness=lambda t: settings["k"])]).problem(t_end=0.01)
    settings["k"] = 2.0
    with pytest.warns(dm.ModelWarning, match="This method traces it again"):
        dm.integrate(problem, "energy-momentum", h=0.01)


def ball(**coefficients):
    body = dm.Body("ball", 1, [1e-3] * 3, Z, shapes=[dm.shapes.Sphere(0.05)])
    contact = forces.HertzContact("ball", modulus=1e6, name="floor", **coefficients)
    return dm.Mechanism([body], forces=[contact], ground=[dm.shapes.Plane()], parameters={"mu": 0.3})


#: What is named, and a mechanism in which that function reads k[0].
READERS = {
    "The mass of body 'bob'": lambda k: pendulum().replace(bodies=[dm.Body("bob", lambda: k[0], (1, 2, 2.5), X)]),
    "The inertia of body 'bob'": lambda k: pendulum(parameters={"r": 1.0}).replace(
        bodies=[dm.Body("bob", 2, lambda r: [r, r, k[0]], X)]
    ),
    "The friction of the contact 'floor'": lambda k: ball(friction=lambda t, mu: mu * k[0]),
    "The force 'well'": lambda k: pendulum(
        forces=[forces.Potential(lambda b: k[0] * b.position[2], bodies="bob", name="well")]
    ),
    "The force 'coil'": lambda k: pendulum(
        forces=[forces.Spring("ground", "bob", stiffness=lambda t: k[0], name="coil")]
    ),
}


@pytest.mark.parametrize("place", READERS)
def test_a_mechanism_says_which_value_it_has_once_that_has_changed(place):
    k = [1.0]
    mechanism = READERS[place](k)
    mechanism.replace(gravity=-Z)
    mechanism = READERS[place](k)
    k[0] = 1.5
    with pytest.warns(dm.ModelWarning, match=f"{place} reads a value from outside.*keeps the old value"):
        mechanism.problem(t_end=1)
    with pytest.warns(dm.ModelWarning, match=f"{place} reads a value from outside.*new mechanism has the new value"):
        mechanism.replace(gravity=-Z)
    other = READERS[place](k)
    mechanism.replace(bodies=other.bodies, forces=other.forces)  # in silence, since the old function is gone


def test_a_method_that_traces_a_changed_contact_again_says_so():
    k = [0.1]
    problem = ball(friction=lambda t: k[0]).problem(t_end=0.01)
    k[0] = 0.2
    with pytest.warns(dm.ModelWarning, match="friction of the contact 'floor'.*This method traces it again"):
        dm.integrate(problem, "rattle", h=0.01)


def test_many_problems_and_instances_cost_few_calls():
    calls = []

    def spring(q, v):
        calls.append(None)
        return -q

    problem = start(dm.System((1000, 1), free, forces=[dm.Term(spring, np.arange(1000)[:, None])]))
    for k in range(100):
        problem.replace(t_end=k)
    assert len(calls) < 50


def test_the_function_is_no_part_of_a_pickle():
    lock = threading.Lock()
    one, other = dm.System(1, lambda q, v: lock and free(q, v)), dm.System(1, free)
    start(one)
    assert packed(one._bound.model) == packed(other._bound.model)
    assert start(pickle.loads(pickle.dumps(one))).system.at([0], [2]).energy == 2


def test_a_value_bound_by_partial_wins_over_a_parameter():
    def oscillator(q, v, k, m):
        return (m * v @ v - k * q @ q) / 2

    for lagrangian in (oscillator, lambda q, v, **named: oscillator(q, v, named["k"], named["m"])):
        state = dm.System(1, partial(lagrangian, k=9), parameters={"k": 1, "m": 2}).at([1], [0])
        assert state.acceleration == [-4.5]


def test_the_velocity_of_a_point_that_another_body_picks_is_the_bodys_own():
    def drag(table, puck):
        slip = puck.velocity - table.point_velocity(puck.position)
        return (slip, 0 * X), (-slip, 0 * X)

    puck = dm.Body("puck", 2, inertia=(1, 1, 1), velocity=X)
    mechanism = dm.Mechanism([puck], forces=[forces.Force(drag, bodies=["ground", "puck"])], gravity=0 * X)
    assert_close(dm.integrate(mechanism.problem(t_end=1), "rk4", h=0.02).v[-1, 0], np.exp(-0.5), 1e-9)


def swept(name, **options):
    term = dm.Term(lambda q, v, k, hidden: -k * hidden * np.sum(q * q), [[0]], parameters={"hidden": 1})
    system = dm.System((1, 1), [dm.Term(free, [[0]]), term], parameters={"k": 1, "hidden": 1, "spare": [1, 1]})
    return start(system, **options).replace(parameters={name: 2 * system.parameters[name]})


@pytest.mark.parametrize("name", ["spare", "hidden"])
def test_changing_a_parameter_that_nothing_reads(name):
    with pytest.warns(dm.ModelWarning, match=f"A new value of '{name}' changes nothing"):
        warn_of_unread([swept(name)], registry.get("del"), {"x": lambda q, v, k: k * q})


def test_changing_a_mechanisms_parameter_that_nothing_reads():
    mechanism = pendulum(constraints=[constraints.Motor("pin", lambda t, w: w)], parameters={"w": 1, "spare": 1})
    with pytest.warns(dm.ModelWarning, match="of 'spare' changes"):
        warn_of_unread([mechanism.problem(t_end=1, parameters={"w": 2, "spare": 2})], registry.get("del"), {})


def test_whatever_may_read_a_parameter_counts():
    method = registry.get("del")
    problems = [
        swept("k"),
        swept("spare").replace(parameters={"spare": [1, 1]}),
        swept("spare", events=[dm.Event(lambda q, v, spare: q[0] - spare[1])]),
        swept("spare", events=[dm.Event(every=1, handler=lambda q, v, spare: (q, v * spare[0]))]),
        swept("spare", controller=dm.Controller(lambda state: [[state.parameters["spare"][0]]], period=1)),
    ]
    warn_of_unread(problems, method, {})
    warn_of_unread([swept("spare")], method, {"x": lambda q, v, spare: spare})
    warn_of_unread([swept("spare")], dm.methods.Stepper(lambda system, t, q, p, h: (q, p)), {})


def test_a_run_keeps_the_warning_of_an_unread_parameter():
    with pytest.warns(dm.ModelWarning, match="'spare' changes nothing"):
        assert len(dm.integrate(swept("spare"), h=0.5).warnings) == 1
    assert not dm.integrate(swept("spare"), h=0.5, observe={"x": lambda q, v, spare: spare}).warnings


@pytest.mark.parametrize("members", [2, 40])
def test_a_sweep_over_an_unread_parameter_warns_once(members):
    problem = swept("k")
    with pytest.warns(dm.ModelWarning, match="'spare' changes nothing") as said:
        dm.ensemble([problem.replace(parameters={"spare": [k, 2]}) for k in range(members)], h=0.5)
    assert len(said) == 1
