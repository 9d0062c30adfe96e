"""The outer solar system's energy error against run time, beside REBOUND."""

from functools import partial

import numpy as np
import rebound
from _peers import race, runner

import discmech as dm
from discmech.methods import Composition, Galerkin

PROBLEM = dm.models.outer_solar_system()
#: The energy is taken this many times, at equal intervals.
SAMPLES = 25
#: The masses, from the momenta of unit velocities.
MASSES = PROBLEM.system.at(PROBLEM.q0, np.ones_like(PROBLEM.v0)).p.reshape(-1, 3)[:, 0]


def largest_error(energies):
    return np.abs(np.divide(energies, energies[0]) - 1).max()


def ours(method, h):
    every = round(PROBLEM.t_end / h / SAMPLES)
    run = partial(dm.integrate, PROBLEM, method, h=h, save_every=every, save_states=False, progress=False)
    runner(PROBLEM, method, h, 1, states=False)  # tunes it, as a second or so of running would
    return lambda: largest_error(run().energy)


def theirs(name, h, **options):
    """Whole steps run in its C code. IAS15 chooses its own, and is not made to land on the samples."""
    start = rebound.Simulation()
    start.G, start.dt, start.integrator = float(PROBLEM.system.parameters["G"]), h, name
    for k in range(-1, len(MASSES) - 1):  # the Sun goes first, for Jacobi coordinates
        state = np.append(PROBLEM.q0.reshape(-1, 3)[k], PROBLEM.v0.reshape(-1, 3)[k])
        start.add(m=MASSES[k], **dict(zip(("x", "y", "z", "vx", "vy", "vz"), state, strict=True)))
    for option, value in options.items():
        setattr(start.integrator, option, value)

    def run():
        simulation = start.copy()
        energies = [simulation.energy()]
        for k in range(1, SAMPLES + 1):
            if name == "ias15":
                simulation.integrate(k * PROBLEM.t_end / SAMPLES, exact_finish_time=0)
            else:
                simulation.steps(round(PROBLEM.t_end / h / SAMPLES))
                simulation.synchronize()
            energies.append(simulation.energy())
        return largest_error(energies)

    return run


def main():
    whfast = partial(theirs, "whfast", safe_mode=0, keep_unsynchronized=1)
    families = {
        "REBOUND's leapfrog": (partial(theirs, "leapfrog"), (100, 10, 1)),
        "REBOUND's WHFast": (whfast, (400, 100, 10)),
        "REBOUND's WHFast, corrected to order 17": (partial(whfast, corrector=17), (200, 100, 25)),
        "REBOUND's WHFast, corrected, with its lazy kernel": (
            partial(whfast, corrector=17, kernel="lazy"),
            (200, 100, 50),
        ),
        "verlet": (partial(ours, "verlet"), (100, 10, 1)),
        "blanes-moan4": (partial(ours, "blanes-moan4"), (400, 100, 25)),
        "verlet composed to order 8": (partial(ours, Composition("verlet", order=8)), (400, 200, 100)),
        "galerkin8": (partial(ours, "galerkin8"), (400, 200, 100)),
        "galerkin16": (partial(ours, Galerkin(8)), (1250, 1000, 800)),
    }
    runs = {f"{name}, h = {h} days": make(h) for name, (make, steps) in families.items() for h in steps}
    runs |= {f"REBOUND's IAS15, epsilon = {x:g}": theirs("ias15", 100, epsilon=x) for x in (1e-3, 1e-5, 1e-7, 1e-9)}
    print(f"The outer solar system over {PROBLEM.t_end:,.0f} days, beside REBOUND {rebound.__version__}")
    print(f"  {'':66}{'time':>11}   largest relative error of the energy")
    for name, seconds in race(runs, 5).items():
        print(f"  {name:66}{seconds * 1e3:8.2f} ms   {runs[name]():.1e}")


if __name__ == "__main__":
    main()
