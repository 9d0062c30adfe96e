"""The time to an accurate motion of the 10-link chain, beside MuJoCo's RK4 and Exudyn."""

import numpy as np
from _peers import exudyn_runner, mujoco_runner, race, runner, verdict

import discmech as dm

LINKS, TARGETS = 10, (1e-4, 1e-8)
#: Numbers of steps over the one second, each a quarter more than the last.
LADDER = [round(n) for n in np.geomspace(10, 30_000, 37)]


def ours(problem, method):
    def make(steps):
        run = runner(problem, method, 1 / steps, steps)
        return lambda: run().q[-1].reshape(LINKS, -1)[:, :3]

    return make


def climb(make, exact):
    """The error for each number of steps, until two in a row meet every target."""
    errors = {}
    for steps in LADDER:
        try:
            errors[steps] = np.nan_to_num(abs(make(steps)() - exact).max(), nan=np.inf)
        except (RuntimeError, ValueError):
            errors[steps] = np.inf
        if len(errors) > 1 and max(list(errors.values())[-2:]) < min(TARGETS):
            break
    return errors


def main():
    problem = dm.models.chain(LINKS)
    exact = ours(problem, "galerkin8")(1000)()
    print("A chain of 10 links after 1 s: the largest error in a centre of mass")
    verdict(
        "metres from the reference to MuJoCo's RK4 in 10,000 steps",
        abs(mujoco_runner(LINKS, "RK4", 1e-4, 10_000)() - exact).max(),
        at_most=1e-10,
    )
    methods = ("del", "galerkin4", "galerkin6", "galerkin8", "joint-rk4")
    makers = {method: ours(problem, method) for method in methods}
    makers["MuJoCo RK4"] = lambda steps: mujoco_runner(LINKS, "RK4", 1 / steps, steps)
    makers["Exudyn"] = lambda steps: exudyn_runner(LINKS, 1 / steps, steps)
    errors = {name: climb(make, exact) for name, make in makers.items()}
    for target in TARGETS:
        print(f"To an error of {target:g} m")
        chosen = {}
        for name, found in errors.items():
            # Every finer run must meet the target too, so that luck does not count.
            enough = [steps for steps in found if all(found[more] < target for more in found if more >= steps)]
            chosen[name] = enough[0] if enough else min(found, key=found.get)
        met = [name for name, steps in chosen.items() if errors[name][steps] < target]
        runs = {name: makers[name](steps) for name, steps in chosen.items()}
        seconds = race({"Exudyn": runs.pop("Exudyn")}, 2) | race(runs, 15)
        for name, steps in chosen.items():
            remark = "" if name in met else f", and its best error is {errors[name][steps]:.1e}"
            print(f"  {name}: {seconds[name] * 1e3:,.2f} ms in {steps:,} steps{remark}")
        best = min(seconds[name] for name in met if name in methods)
        for peer in (name for name in met if name not in methods):
            verdict(f"times as fast as {peer}", seconds[peer] / best, at_least=1)


if __name__ == "__main__":
    main()
