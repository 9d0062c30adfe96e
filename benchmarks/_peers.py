"""Timing, verdicts, and the peers that the benchmarks measure against."""

import resource
import sys
import time
import timeit

import exudyn
import mujoco
import numpy as np
from exudyn.utilities import RigidBodyInertia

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


def exudyn_step_seconds(links, h, steps):
    """Exudyn's generalized-alpha step on the same chain, with its sparse solver and modified Newton."""
    container = exudyn.SystemContainer()
    system = container.AddSystem()
    parent = system.CreateGround()
    for k in range(links):
        inertia = RigidBodyInertia(1.0, np.diag([0.02, 0.1, 0.1]))
        link = system.CreateRigidBody(inertia=inertia, referencePosition=[k + 0.5, 0, 0], gravity=[0, 0, -9.81])
        system.CreateSphericalJoint(bodyNumbers=[parent, link], position=[k, 0, 0])
        parent = link
    system.Assemble()
    settings = exudyn.SimulationSettings()
    settings.timeIntegration.numberOfSteps, settings.timeIntegration.endTime = steps, steps * h
    settings.timeIntegration.newton.useModifiedNewton = True
    settings.solutionSettings.writeSolutionToFile = False
    settings.linearSolverType = exudyn.LinearSolverType.EigenSparse
    return min(timeit.repeat(lambda: system.SolveDynamic(settings), number=1, repeat=3)) / steps


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
