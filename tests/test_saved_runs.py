"""Runs that a release saved open whole, and resume to the state that the release reached.

`fixtures/format-1/` was written by the first release, by running this file. Each case has the saved run, and in
`expected.npz` all that could be read from it and the last row of its continuation. Never write these again: a new
format gets a new folder.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import discmech as dm

FOLDER = Path(__file__).parent / "fixtures" / "format-1"


def pendulum():
    return dm.models.double_spherical_pendulum()


def arm(**options):
    bodies = [
        dm.Body("upper", 2.0, [0.01, 0.2, 0.21], [0.5, 0, 0]),
        dm.Body("lower", 0.7, [0.02, 0.1, 0.09], [1.5, 0, 0]),
    ]
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0], name="shoulder"),
        dm.joints.Spherical("upper", "lower", at=[1, 0, 0], name="elbow"),
    ]
    mechanism = dm.Mechanism(bodies, joints, forces=[dm.forces.JointDamper("shoulder", damping=0.3, name="friction")])
    return mechanism.problem(t_end=1, joint_velocities={"elbow": [0.4, -1, 2]}, **options)


def servo():
    def law(state):
        state.memory["integral"] += 0.02 * (0.5 - state.joint("shoulder").position)
        return {"shoulder": 30 * (0.5 - state.joint("shoulder").position) + 60 * state.memory["integral"]}

    return arm(controller=dm.Controller(law, period=0.02, memory={"integral": 0.0}))


def ball():
    system = dm.System(1, lambda q, v, e: v @ v / 2 - 9.81 * q[0] - q[0] ** 4, parameters={"e": 0.8})
    events = [
        dm.Event(lambda q, v: q[0], direction=-1, handler=lambda q, v, e: (q, -e * v), name="bounce"),
        dm.Event(lambda q, v: v[0], direction=-1, name="apex"),
        dm.Event(every=0.17, name="tick"),
    ]
    return dm.Problem(system, q0=[0.2], t_end=1, events=events)


def crate(forces=(), **plane):
    box = dm.Body(
        "crate", 5, [0.1, 0.12, 0.15], [0, 0, 0.12], velocity=[1, 0, 0], shapes=[dm.shapes.Box([0.4, 0.3, 0.2])]
    )
    return dm.Mechanism([box], forces=forces, ground=[dm.shapes.Plane(**plane)]).problem(t_end=1)


def sphere():
    body = dm.Body("ball", 1, [1e-3] * 3, [0, 0, 0.06], velocity=[0.3, 0, 0], shapes=[dm.shapes.Sphere(0.05)])
    contact = dm.forces.HertzContact("ball", modulus=1e6, dissipation=0.5, friction=0.3, name="floor")
    return dm.Mechanism([body], forces=[contact], ground=[dm.shapes.Plane()]).problem(t_end=1)


def hinge():
    body = dm.Body("arm", 1.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    joint = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], limits=(-1, 0.3), name="hinge")
    return dm.Mechanism([body], [joint], forces=[dm.forces.JointSpring("hinge", stiffness=0.5)]).problem(t_end=1)


def kick_and_drift(system, t, q, p, h):
    p = p + h * system.at(q, 0 * q, t).dL_dq
    return q + h * p, p


def simpson(L, q0, middle, q1, h):
    v0, v, v1 = (4 * middle - 3 * q0 - q1) / h, (q1 - q0) / h, (3 * q1 + q0 - 4 * middle) / h
    return h / 6 * (L(q0, v0) + 4 * L(middle, v) + L(q1, v1))


#: A problem, a method, the step, the time at which the run was saved, and the time to which it goes on.
CASES = {
    **{name: (pendulum, name, 0.01, 0.105, 0.2) for name in ("del", "rattle", "shake", "energy-momentum", "galerkin4")},
    **{name: (pendulum, name, 0.01, 0.1, 0.2) for name in ("rk4", "semi-implicit-euler", "dop853", "projected-rk45")},
    "verlet": (dm.models.kepler, "verlet", 0.01, 0.1, 0.2),
    "backwards": (pendulum, "del", 0.01, -0.1, -0.2),
    "magnetic": (dm.models.charge_in_magnetic_field, "energy-momentum", 0.01, 0.1, 0.2),
    "composition": (pendulum, dm.methods.Composition("rattle", order=4), 0.01, 0.1, 0.2),
    "own-rule": (pendulum, dm.methods.Variational(simpson, nodes=[0.5], name="simpson"), 0.01, 0.1, 0.2),
    "stepper": (dm.models.kepler, dm.methods.Stepper(kick_and_drift), 0.01, 0.1, 0.2),
    "mechanism": (arm, "del", 0.01, 0.1, 0.2),
    "directors": (arm, "rattle", 0.01, 0.1, 0.2),
    "joint-rk4": (arm, "joint-rk4", 0.01, 0.1, 0.2),
    "joint-loop": (dm.models.bricard, dm.methods.InJointSpace("rk4", baumgarte=0.1), 0.005, 0.05, 0.1),
    "events": (ball, "del", 0.01, 0.405, 0.9),
    "events-dop853": (ball, "dop853", 0.01, 0.4, 0.9),
    "controller": (servo, "del", 0.01, 0.11, 0.2),
    "points": (lambda: crate([dm.forces.PointContact("crate", stiffness=2e4, damping=200, friction=0.5, name="floor")]),
               "del", 0.002, 0.2, 0.4),
    "hertz": (sphere, "del", 0.001, 0.05, 0.1),
    "impulses": (lambda: crate(friction=0.5, restitution=0.2), "sequential-impulse", 0.005, 0.15, 0.4),
    "limits": (hinge, "sequential-impulse", 0.005, 0.15, 0.4),
    "impacts": (dm.models.bouncing_pendulum, "del", 0.02, 1.0, 2.0),
}  # fmt: skip


def contents(run):
    """All that a user can read of a run, by name."""
    found = {name: getattr(run, name) for name in ("t", "q", "v", "p", "multipliers", "energy", "constraint_error")}
    found |= {"h": run.h, "steps": run.stats.steps}
    for group in ("momentum", "observed", "work"):
        found |= {f"{group} {name}": values for name, values in getattr(run, group).items()}
    parts = {f"event {name}": occurrences for name, occurrences in run.events.items()}
    for kind, names in (("body", ["lower", "crate"]), ("joint", ["elbow", "hinge"]), ("contact", ["floor"])):
        for name in names:
            try:
                parts[f"{kind} {name}"] = getattr(run, kind)(name)
            except dm.ModelError:
                continue
    for part, motion in parts.items():
        # Only a Hamiltonian's events have momenta.
        absent = ("p", "p_after") if part.startswith("event") else ()
        found |= {f"{part} {name}": x for name, x in vars(motion).items() if x is not None or name not in absent}
    if run.control:
        found |= {"efforts": run.control.efforts, **run.control.memory}
    if run.method == "sequential-impulse" and "body crate" in parts:
        found["rigid contact"] = run.rigid_contact("crate")
    return found


def run_case(name, t_end, **options):
    problem, method, h, *_ = CASES[name]
    observe = {"height": lambda q, v: q[-1]}
    return dm.integrate(problem(), method, h=h, t_end=t_end, save_every=25, observe=observe, **options)


def expected(name, stage):
    with np.load(FOLDER / "expected.npz") as archive:
        prefix = f"{name}:{stage}:"
        return {key.removeprefix(prefix): archive[key] for key in archive if key.startswith(prefix)}


@pytest.mark.parametrize("name", CASES)
def test_a_saved_run_opens_whole(name):
    found, wanted = contents(dm.load(FOLDER / f"{name}.npz")), expected(name, "saved")
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-14, atol=1e-15, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_run_resumes(name):
    found = contents(run_case(name, CASES[name][-1], resume=dm.load(FOLDER / f"{name}.npz")))
    wanted = expected(name, "resumed")
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_allclose(found[key], values, atol=1e-10 * np.abs(values).max(initial=1), rtol=0, err_msg=key)


def test_a_saved_run_that_lacks_newer_arrays_goes_on_in_its_own_file(tmp_path):
    path = tmp_path / "run.npz"
    path.write_bytes((FOLDER / "mechanism.npz").read_bytes())
    rest = run_case("mechanism", 0.2, resume=dm.load(path), checkpoint=path)
    whole = dm.load(path)
    assert whole.t[0] == 0
    assert np.array_equal(whole.link("lower").position[-1], rest.body("lower").position[-1])
    with pytest.raises(dm.ModelError, match="did not record accelerations"):
        _ = whole.body("lower").acceleration


if __name__ == "__main__":
    folder, arrays = Path(sys.argv[1]), {}
    folder.mkdir()
    for name, (*_, pause, end) in CASES.items():
        saved = run_case(name, pause)
        saved.save(folder / f"{name}.npz")
        for stage, run in (("saved", saved), ("resumed", run_case(name, end, resume=saved))):
            arrays |= {f"{name}:{stage}:{key}": values for key, values in contents(run).items()}
    np.savez_compressed(folder / "expected.npz", **arrays)
