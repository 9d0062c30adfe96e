"""The time to an accurate answer beside heyoka and SciPy's DOP853, and what a high order costs to compile and scale."""

import subprocess
import sys
from functools import partial

import heyoka
import numpy as np
from _peers import race, runner, step_seconds, verdict
from scipy.integrate import solve_ivp

import discmech as dm
from discmech.methods import Composition, Galerkin

PENDULUM = dm.models.double_spherical_pendulum()
COMPILE = """
import sys, time, discmech as dm
dm.integrate(dm.models.kepler(), "rk4", h=0.01, t_end=0.01)  # loads the libraries, and the loops that all models share
chain, began = dm.models.chain(10, "revolute"), time.process_time()
dm.integrate(chain, sys.argv[1], h=0.01, t_end=0.01)
print(time.process_time() - began)
"""
INVERSE_MASS, GRAVITY = 1 / np.repeat([2.0, 3.5], 3), np.array([0, 0, -9.81] * 2)


def rates(t, y):
    """The pendulum's accelerations, with its multipliers from a 2x2 solve."""
    q, v = y[:6], y[6:]
    rod, rod_rate = q[3:] - q[:3], v[3:] - v[:3]
    G = np.zeros((2, 6))
    G[0, :3], G[1, :3], G[1, 3:] = q[:3], -rod, rod
    WG = INVERSE_MASS * G
    multipliers = np.linalg.solve(WG @ G.T, G @ GRAVITY + [v[:3] @ v[:3], rod_rate @ rod_rate])
    return np.concatenate([v, GRAVITY - multipliers @ WG])


def scipy_runner(tolerance):
    start, options = np.concatenate([PENDULUM.q0, PENDULUM.v0]), {"rtol": tolerance, "atol": tolerance}
    return lambda: solve_ivp(rates, (0, 30), start, "DOP853", t_eval=[30], **options).y[:6, -1]


def heyoka_runner(tolerance, number=float):
    """The rods as the state, and their tensions in closed form. That takes the fewest products, and no sines."""
    state = heyoka.make_vars(*(f"x{k}" for k in range(12)))
    upper, lower, upper_rate, lower_rate = np.reshape(state, (4, 3))
    g, ratio = number(9.81), 1 + number(2) / number(3.5)
    first, second = (heyoka.sum([x**2 for x in rate]) for rate in (upper_rate, lower_rate))
    first, overlap = first - g * upper[2], heyoka.sum(list(upper * lower))
    lower_tension = (16.0 * second + overlap * first) / (16 * 9 * ratio - overlap**2)
    pull, other = lower_tension * lower, (first + overlap * lower_tension) / 16.0 * upper
    rates = [*upper_rate, *lower_rate, *(pull - other + [0.0, 0.0, -g]), *(other - ratio * pull)]
    start = np.diff(np.reshape([PENDULUM.q0, PENDULUM.v0], (2, 2, 3)).astype(number), axis=1, prepend=0).ravel()
    options = {"tol": number(tolerance), "fp_type": number, "fast_math": number is float}
    integrator = heyoka.taylor_adaptive(list(zip(state, rates, strict=True)), start, **options)

    def run():
        integrator.time, integrator.state[:] = number(0), start
        integrator.propagate_until(number(30))
        return integrator.state[:6].reshape(2, 3).cumsum(axis=0).ravel()

    return run


def our_runner(method, steps):
    return lambda: dm.integrate(PENDULUM, method, h=30 / steps, save_every=steps, progress=False).q[-1]


def first_on_target(settings, runner_of, exact, target):
    """The first setting that reaches the target together with the next, so that luck does not count."""
    before = None
    for setting in settings:
        try:
            reached = abs(runner_of(setting)() - exact).max() < target
        except dm.StepError:
            reached = False
        if reached and before is not None:
            return before
        before = setting if reached else None
    raise ValueError(f"No setting reaches {target:g}.")


def time_to(target, exact, methods):
    print(f"The double spherical pendulum over 30 s, to a position error of {target:g}")
    tolerance = first_on_target(10.0 ** -np.arange(6, 16), heyoka_runner, exact, target)
    runs = {f"heyoka {heyoka.__version__} at a tolerance of {tolerance:.0e}": heyoka_runner(tolerance)}
    ladder = np.geomspace(120, 8000, 87).round().astype(int).tolist()
    for method in methods:
        steps = first_on_target(ladder, partial(our_runner, method), exact, target)
        runs[f"{method.name} in {steps} steps"] = our_runner(method, steps)
    if with_scipy := target >= 1e-8:
        tolerance = first_on_target(10 ** -np.arange(9, 13.1, 0.25), scipy_runner, exact, target)
        runs[f"SciPy's DOP853 at a tolerance of {tolerance:.1e}"] = scipy_runner(tolerance)
    seconds = race(runs, 15)
    for name, total in seconds.items():
        print(f"  {name}: {total * 1e3:.2f} ms")
    taylor, *others = seconds.values()
    ours = min(others[: len(methods)])
    verdict("times as long as heyoka", ours / taylor, at_most=1.5)
    if with_scipy:
        verdict("times as fast as SciPy's DOP853", others[-1] / ours, at_least=100)


def compile_seconds(method):
    return float(subprocess.run([sys.executable, "-c", COMPILE, method], check=True, capture_output=True).stdout)


def times_to_accuracy():
    if np.finfo(np.longdouble).eps == np.finfo(float).eps:
        return print("No times to an accuracy: the reference needs a long double, and here that is a plain double.")
    exact = heyoka_runner(np.finfo(np.longdouble).eps, np.longdouble)().astype(float)
    methods = [*map(Galerkin, (3, 4, 5, 6, 8)), Composition("rattle", order=8), Composition("rattle", order=10)]
    for method in methods:
        runner(PENDULUM, method, 0.01, 1)  # tunes it, as a second or so of running would
    for target in (1e-8, 1e-11):
        time_to(target, exact, methods)


def main():
    times_to_accuracy()
    print("Compiling for a hinged chain of 10 links, in a fresh process with no cache")
    low, high = np.min([[compile_seconds(method) for method in ("del", "galerkin8")] for _ in range(3)], axis=0)
    print(f"  del: {low:.2f} s\n  galerkin8: {high:.2f} s")
    verdict("galerkin8 over del", high / low, at_most=3)

    print("galerkin4 on a ball-jointed chain")
    per_link = {n: step_seconds(dm.models.chain(n), "galerkin4", 1e-3, 400, repeats=3) / n for n in (100, 1000)}
    for n, cost in per_link.items():
        print(f"  {n:,} links: {cost * 1e6:.1f} µs for each link and step")
    verdict("cost per link at 1,000 over that at 100", per_link[1000] / per_link[100], at_most=1.5)


if __name__ == "__main__":
    main()
