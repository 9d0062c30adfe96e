"""The first release's runs resume where a mechanism's numbers have since changed: at cylinders, and in turned joints.

`fixtures/format-1-robots/` was written by that release, by running this file. Never write it again.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import discmech as dm

FOLDER = Path(__file__).parent / "fixtures" / "format-1-robots"
RADIUS, HALF, END = 0.1, 0.2, 1.0
#: A method, and the time at which its run was saved. At the second, a rim is in the floor.
CASES = {"aloft": ("del", 0.505), "sunk": ("del", 0.25), "impulses": ("sequential-impulse", 0.2)}


def problem():
    """A tilted can and a ball fall onto one floor. Their distances from it are guards of one trigger."""
    can = dm.load_urdf(FOLDER / "can.urdf", floating_base=True)
    ball = dm.Body("ball", 1, [1e-3] * 3, [3, 0, -0.2], shapes=[dm.shapes.Sphere(0.05)])
    scene = can.replace(bodies=[ball, *can.bodies], ground=[dm.shapes.Plane(position=[0, 0, -0.5], restitution=1)])
    events = [dm.Event(lambda ball: ball.position[2] + 0.3, bodies="ball", name="pass"), dm.Event(every=0.17)]
    return scene.problem(t_end=END, joint_positions={"floating_base": [0, 0, 0, 0.5, 0, 0]}, events=events)


def go(name, **options):
    return dm.integrate(problem(), CASES[name][0], h=0.01, **options)


def swing(upper=0.2, **options):
    """The body is turned, so its axes hold the hinge's with rounding errors."""
    arm = dm.Body("arm", 1.0, [0.02, 0.1, 0.1], [0.5, 0.3, 0], quaternion=[4, 1, 2, 3])
    axis = [-2 / 3, 1 / 3, 2 / 3]
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=axis, limits=(-np.inf, upper))
    return dm.integrate(dm.Mechanism([arm], [hinge]).problem(t_end=0.3), "sequential-impulse", h=0.01, **options)


def test_a_saved_run_with_limits_on_a_turned_body_resumes():
    saved = dm.load(FOLDER / "swing.npz")
    assert np.abs(swing(resume=saved).q[-1] - swing().q[-1]).max() < 1e-14
    with pytest.raises(dm.ModelError, match="The run to resume"):
        swing(upper=0.0, resume=saved)


def test_a_saved_run_goes_on_with_rims(tmp_path):
    path = tmp_path / "run.npz"
    path.write_bytes((FOLDER / "aloft.npz").read_bytes())
    saved = dm.load(path)
    with pytest.warns(dm.ModelWarning, match="now have their rims: body 'can'"):
        go("aloft", resume=saved, checkpoint=path, t_end=0.9)
    go("aloft", resume=dm.load(path), checkpoint=path)  # which has nothing more to say
    whole = dm.load(path)
    fresh = dm.integrate(problem().replace(q0=saved.q[-2], v0=saved.v[-2], t0=saved.t[-2]), h=0.01)
    assert np.abs(whole.q[-1] - fresh.q[-1]).max() < 1e-9
    for name in ("rigid impact", "pass"):
        assert len(saved.events[name])
        assert len(fresh.events[name])
        assert np.allclose(whole.events[name].t, [*saved.events[name].t, *fresh.events[name].t], atol=1e-9, rtol=0)
    assert np.abs(whole.q[-1] - dm.load(FOLDER / "aloft-resumed.npz").q[-1]).max() > 0.01


def test_a_saved_run_with_a_rim_in_the_floor_goes_on_as_it_began():
    with pytest.warns(dm.ModelWarning, match="stay capsules"):
        rest = go("sunk", resume=dm.load(FOLDER / "sunk.npz"), t_end=0.505)
    assert np.abs(rest.q[-1] - dm.load(FOLDER / "aloft.npz").q[-1]).max() < 1e-10
    with pytest.warns(dm.ModelWarning, match="now have their rims"):
        go("sunk", resume=rest)


def test_a_run_of_sequential_impulses_goes_on_with_rims():
    with pytest.warns(dm.ModelWarning, match="now have their rims"):
        rest = go("impulses", resume=dm.load(FOLDER / "impulses.npz"), t_end=0.5)
    can = rest.body("can")
    tilt = can.rotation[:, 2, 2]
    assert (can.position[:, 2] + 0.5 - HALF * np.abs(tilt) - RADIUS * np.sqrt(1 - tilt**2)).min() > -1e-3
    go("impulses", resume=rest)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    swing(t_end=0.1).save(Path(sys.argv[1]) / "swing.npz")
    for name, (_, pause) in CASES.items():
        go(name, t_end=pause).save(Path(sys.argv[1]) / f"{name}.npz")
    go("aloft", resume=dm.load(FOLDER / "aloft.npz"), save_every=100).save(Path(sys.argv[1]) / "aloft-resumed.npz")
