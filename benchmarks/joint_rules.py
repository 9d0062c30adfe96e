"""The time to compile a mechanism as one function of its joint coordinates, up to the limit for that."""

import time

import numpy as np
from _peers import race, runner

import discmech as dm


def nonlinear(L, q0, q1, h):
    return h * np.sinh(np.arcsinh(L((q0 + q1) / 2, (q1 - q0) / h)))


def with_gradient(L, q0, q1, h):
    middle, v = (q0 + q1) / 2, (q1 - q0) / h
    return h * L(middle, v) + h**3 / 240 * np.sum(L.dq(middle, v) ** 2)


def main():
    cases = [
        (f"{rule.__name__}, {n} hinges", dm.models.chain(n, "revolute"), dm.methods.Variational(rule))
        for rule, sizes in ((nonlinear, (6, 14, 28)), (with_gradient, (6, 14)))
        for n in sizes
    ]
    cases += [(f"{base}, 10 trailers", dm.models.trailers(10), base) for base in ("del", "galerkin4")]
    for label, problem, base in cases:
        method, started = dm.methods.InJointSpace(base), time.process_time()
        dm.integrate(problem, method, h=1e-3, t_end=1e-3, progress=False)
        first = time.process_time() - started
        step = race({label: runner(problem, method, 1e-3, 200, tuned=False)}, 3)[label] / 200
        print(f"{label}: {first:.1f} s to start, {step * 1e6:.0f} µs a step", flush=True)


if __name__ == "__main__":
    main()
