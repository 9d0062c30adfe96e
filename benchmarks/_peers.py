"""Timing, verdicts, and the peers that the benchmarks measure against."""

import os
import resource
import sys
import time

import exudyn
import mujoco
import numpy as np
from exudyn.utilities import RigidBodyInertia

import discmech as dm
from discmech._run.starting import begin

# A time to compile must not depend on what ran before.
os.environ["DISCMECH_CACHE"] = "off"


def race(runners, rounds, clock=time.thread_time):
    """The least seconds of each function, by default of this thread's processor time.

    They take turns, so that a busy spell slows them all. A quick one runs several times in its turn, since
    the first finds the caches filled by the others.
    """
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(rounds):
        for name, run in runners.items():
            marks = [clock()]
            while marks[-1] < marks[0] + 0.03:
                run()
                marks.append(clock())
            best[name] = min(best[name], np.diff(marks).min())
    return best


def runner(problem, method, h, steps, *, tuned=True, states=True):
    """A whole call of `integrate` that saves only its ends. It is `tuned` as it would be after a second or so."""
    method, t_end = dm.methods.get(method), problem.t0 + steps * h
    motion, _ = begin(problem, method, h, t_end, None, states=states)
    if tuned:
        motion.tune()
    options = {"save_every": steps, "save_states": states, "progress": False}
    return lambda: dm.integrate(problem, method, h=h, t_end=t_end, **options)


def step_seconds(problem, method, h, steps, repeats=5):
    return race({method: runner(problem, method, h, steps)}, repeats)[method] / steps


def mujoco_runner(links, integrator, h, steps):
    """MuJoCo on `chain(links)`, looped in its C code. The function returns the centres of mass at the end."""
    link = '<body pos="{} 0 0"><joint type="ball"/><inertial pos=".5 0 0" mass="1" diaginertia=".02 .1 .1"/>'
    bodies = "".join(link.format(min(i, 1)) for i in range(links)) + "</body>" * links
    option = f'<option timestep="{h!r}" integrator="{integrator}"><flag contact="disable"/></option>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{option}<worldbody>{bodies}</worldbody></mujoco>")
    data = mujoco.MjData(model)

    def run():
        mujoco.mj_resetData(model, data)
        mujoco.mj_step(model, data, nstep=steps)
        mujoco.mj_kinematics(model, data)
        return data.xipos[1:].copy()

    return run


def exudyn_runner(links, h, steps):
    """The same for Exudyn's generalized-alpha method, with its sparse solver and modified Newton."""
    container = exudyn.SystemContainer()
    system = container.AddSystem()
    bodies = [system.CreateGround()]
    for k in range(links):
        inertia = RigidBodyInertia(1.0, np.diag([0.02, 0.1, 0.1]))
        bodies.append(system.CreateRigidBody(inertia=inertia, referencePosition=[k + 0.5, 0, 0], gravity=[0, 0, -9.81]))
        system.CreateSphericalJoint(bodyNumbers=bodies[-2:], position=[k, 0, 0])
    system.Assemble()
    settings = exudyn.SimulationSettings()
    settings.timeIntegration.numberOfSteps, settings.timeIntegration.endTime = steps, steps * h
    settings.timeIntegration.newton.useModifiedNewton = True
    settings.solutionSettings.writeSolutionToFile = False
    settings.linearSolverType = exudyn.LinearSolverType.EigenSparse

    def run(container=container):  # the system lives only as long as its container
        system.SolveDynamic(settings)
        return np.array([system.GetObjectOutputBody(body, exudyn.OutputVariableType.Position) for body in bodies[1:]])

    return run


def verdict(claim, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most:.3g}" if at_least is None else f"at least {at_least:.3g}"
    print(f"  {'met   ' if met else 'MISSED'} {claim}: {value:.3g} ({target})")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
