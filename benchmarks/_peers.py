"""Timing, verdicts, and the peers that the benchmarks measure against."""

import time

import mujoco

import discmech as dm


def step_seconds(problem, method, h, steps, repeats=5):
    """The cost of one step of a compiled run that saves only its ends: the least of some repeats."""
    options = {"h": h, "t_end": problem.t0 + steps * h, "save_every": steps, "progress": False}
    return min(dm.integrate(problem, method, **options).stats.run_seconds for _ in range(repeats)) / steps


def mujoco_step_seconds(links, integrator, h, steps, repeats=5):
    """MuJoCo's step on a ball-jointed chain of unit links that falls from level, looped in its C code."""
    link = '<body pos="{} 0 0"><joint type="ball"/><inertial pos=".5 0 0" mass="1" diaginertia=".02 .1 .1"/>'
    bodies = "".join(link.format(min(i, 1)) for i in range(links)) + "</body>" * links
    option = f'<option timestep="{h}" integrator="{integrator}"><flag contact="disable"/></option>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{option}<worldbody>{bodies}</worldbody></mujoco>")
    best = float("inf")
    for _ in range(repeats):
        data = mujoco.MjData(model)
        started = time.perf_counter()
        mujoco.mj_step(model, data, nstep=steps)
        best = min(best, time.perf_counter() - started)
    return best / steps


def verdict(claim, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most:.3g}" if at_least is None else f"at least {at_least:.3g}"
    print(f"  {'met   ' if met else 'MISSED'} {claim}: {value:.3g} ({target})")
