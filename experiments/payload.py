"""The mass in a UR5's hand, recovered from noisy readings of its joints.

The controller allows for the arm's own weight and knows nothing of the payload, so the arm sags and lags. The readings
come from a method of order 6. The fit is by `joint-del`, with the derivative of its run by the mass.
"""

import time
from importlib.metadata import files

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREY, ORANGE, save
from scipy.optimize import least_squares
from scipy.stats import norm

import discmech as dm

MASS, NOISE, FITS = 1.7, 0.005, 60
SPAN, H, EVERY = 2.0, 0.002, 10
POSE, SWAY = np.array([0, -1.0, 1.2, -0.8, 1.0, 0]), np.array([0.5, -0.3, 0.4, 0.4, -0.4, 0.5])
STIFFNESS = np.array([400, 400, 200, 40, 40, 10])


def wanted(t):
    return POSE + SWAY * (1 - np.cos(np.pi * t)) / 2


def task():
    [path] = [file.locate() for file in files("example-robot-data") if file.name == "ur5_robot.urdf"]
    arm = dm.load_urdf(path)
    tree = arm.joint_space()

    def law(state):
        q, v = state.joint_positions, state.joint_velocities
        return tree.inverse_dynamics(q, 0 * v, 0 * v) + STIFFNESS * (wanted(state.t) - q - 0.05 * v)

    hand = next(body for body in arm.bodies if body.name == "ee_link")
    payload = dm.Body("payload", lambda mass: mass, lambda mass: [0.002 * mass] * 3, hand.position)
    loaded = arm.replace(
        bodies=[*arm.bodies, payload],
        joints=[*arm.joints, dm.joints.Weld(hand.name, "payload")],
        parameters={"mass": MASS},
    )
    start = dict(zip(tree.joint_names, POSE, strict=True))
    return loaded.problem(t_end=SPAN, joint_positions=start, controller=dm.Controller(law, period=0.002, traced=True))


def fit(f, readings):
    """The mass, its standard error, and the number of runs that it took."""
    result = least_squares(
        lambda x: (f(parameters={"mass": x[0]})[:, :6] - readings).ravel(),
        [0.5],
        lambda x: f.jacobian(parameters={"mass": x[0]}, wrt="mass")[1]["parameters"]["mass"][:, :6].reshape(-1, 1),
        bounds=(0.01, 10),
    )
    return result.x[0], np.std(result.fun, ddof=1) / np.linalg.norm(result.jac), result.nfev


if __name__ == "__main__":
    problem = task()
    truth = dm.flow(problem, "joint-galerkin6", h=H, save_every=EVERY)()[:, :6]
    f = dm.flow(problem, "joint-del", h=H, save_every=EVERY)
    readings = truth + NOISE * np.random.default_rng(0).normal(size=(FITS, *truth.shape))
    print(f"without noise: {fit(f, truth)[0]:.6f} kg for {MASS} kg")
    started = time.process_time()
    masses, errors, runs = np.transpose([fit(f, x) for x in readings])
    print(f"the first fit: {masses[0]:.4f} ± {errors[0]:.4f} kg")
    print(f"{FITS} fits: mean {masses.mean():.4f} kg, spread {masses.std(ddof=1):.4f} kg")
    print(f"each took {runs.mean():.1f} runs and {(time.process_time() - started) / FITS:.2f} s")

    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.6), width_ratios=[3, 2])
    lag = lambda q: 1e3 * (q[:, 2] - wanted(f.t[:, None])[:, 2])
    left.plot(f.t, lag(readings[0]), ".", color=GREY, markersize=4, label="readings")
    left.plot(f.t, lag(f(parameters={"mass": 0.5})), color=ORANGE, linestyle="--", label="guess, 0.5 kg")
    left.plot(f.t, lag(f(parameters={"mass": masses[0]})), color=BLUE, label=f"fit, {masses[0]:.3f} kg")
    left.set(xlabel="time (s)", ylabel="the elbow's error in tracking (mrad)")
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    right.hist(masses, bins=10, density=True, color=BLUE, alpha=0.4, label=f"{FITS} fits")
    near = MASS + errors[0] * np.linspace(-4, 4, 200)
    right.plot(near, norm.pdf(near, MASS, errors[0]), color=GREY, label="from one Jacobian")
    right.set(xlabel="estimated mass (kg)", ylabel="density (1/kg)")
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    save(figure, "payload")
