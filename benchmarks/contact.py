"""Rigid contact: five-link chains that fall on a floor, beside MuJoCo on the same scene."""

import time

import mujoco
import numpy as np
from _peers import step_seconds, verdict

import discmech as dm
from discmech.methods import SequentialImpulse

H, STEPS = 1 / 60, 300


def mujoco_scene(chains):
    """The scene of `dm.models.falling_chains`, with MuJoCo's own solver and soft contacts."""
    row, step = int(np.ceil(np.sqrt(chains))), "0.48 0 0.14"
    link = (
        '<body pos="{}">{}<geom type="capsule" size="0.08" fromto="0.0768 0 0.0224 0.4032 0 0.1176"/>'
        '<inertial pos="0.24 0 0.07" zaxis="0.48 0 0.14" mass="1" diaginertia="0.022433 0.022433 0.0032"/>'
    )
    bodies = "".join(
        link.format(f"{3 * (k % row)} {k // row} 2", "<freejoint/>")
        + link.format(step, '<joint axis="0 1 0"/>') * 4
        + "</body>" * 5
        for k in range(chains)
    )
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><size memory="1G"/><option timestep="{H}"/><default><geom friction="0.5"/></default>'
        f'<worldbody><geom type="plane" size="0 0 1"/>{bodies}</worldbody></mujoco>'
    )


def mujoco_seconds(chains):
    model, best = mujoco_scene(chains), np.inf
    for _ in range(3):
        data, started = mujoco.MjData(model), time.perf_counter()
        mujoco.mj_step(model, data, nstep=STEPS)
        best = min(best, time.perf_counter() - started)
    assert abs(data.xipos[1:, 2] - 0.08).max() < 0.02, "MuJoCo's chains did not come to lie on the floor"
    return best / STEPS


def main():
    print("Five-link chains that fall and settle, for each body and step")
    per_body = {}
    for chains in (20, 60, 200):
        problem, bodies = dm.models.falling_chains(chains), 5 * chains
        per_body[bodies] = step_seconds(problem, "sequential-impulse", H, STEPS, repeats=3) / bodies
        free = step_seconds(problem, SequentialImpulse(reduced=False), H, STEPS, repeats=3) / bodies
        peer = mujoco_seconds(chains) / bodies
        print(
            f"  {bodies:,} bodies, in µs: {per_body[bodies] * 1e6:.1f}, free {free * 1e6:.1f}, MuJoCo {peer * 1e6:.1f}"
        )
    verdict("cost per body at 1,000 over that at 100", per_body[1000] / per_body[100], at_most=2)


if __name__ == "__main__":
    main()
