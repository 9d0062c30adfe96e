"""A `del` step on a ball-jointed chain, beside MuJoCo and Exudyn, and how cost grows with size."""

import time

from _peers import exudyn_step_seconds, mujoco_step_seconds, peak_megabytes, step_seconds, verdict

import discmech as dm
from discmech._compile import native

H = 1e-3


def main():
    for links, rival, factor in [(10, "MuJoCo RK4", 2), (100, "MuJoCo Euler", 5)]:
        print(f"One step of a chain of {links} links, over its first two seconds")
        costs = {
            "del": step_seconds(dm.models.chain(links), "del", H, 2000, repeats=9),
            "MuJoCo Euler": mujoco_step_seconds(links, "Euler", H, 2000, repeats=300 // links),
            "MuJoCo RK4": mujoco_step_seconds(links, "RK4", H, 2000, repeats=100 // links),
            "Exudyn": exudyn_step_seconds(links, H, 2000),
        }
        for name, cost in costs.items():
            print(f"  {name}: {cost * 1e6:,.1f} µs")
        verdict(f"times as fast as {rival}", costs[rival] / costs["del"], at_least=factor)

    print("A chain of 10,000 links")
    kernels, started = native.work.kernels, time.perf_counter()
    long = dm.models.chain(10_000)
    dm.integrate(long, h=H, t_end=H)
    verdict("seconds to build it and take a step", time.perf_counter() - started, at_most=60)
    verdict("kernels compiled beyond those of the short chains", native.work.kernels - kernels, at_most=0)
    per_link = step_seconds(long, "del", H, 500, repeats=2) / 10_000
    print(f"  {per_link * 1e6:.2f} µs for each link and step")
    verdict("cost per link over that at 100", per_link / (costs["del"] / 100), at_most=2)
    verdict("peak MB of this process", peak_megabytes(), at_most=1000)

    print("A row of four-bars")
    per_loop = {n: step_seconds(dm.models.double_four_bar(n), "del", H, 500, repeats=2) / n for n in (10, 1000)}
    for n, cost in per_loop.items():
        print(f"  {n:,} loops: {cost * 1e6:.1f} µs for each loop and step")
    verdict("cost per loop at 1,000 over that at 10", per_loop[1000] / per_loop[10], at_most=2)


if __name__ == "__main__":
    main()
