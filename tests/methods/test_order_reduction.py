"""A run warns where stiffness sets the error of an auxiliary state, and says how large that error is."""

import re
from functools import cache

import numpy as np
import pytest

import discmech as dm


@cache
def follower():
    """After Prothero and Robinson: z tends to q = sin 3t, whatever its rate of decay."""
    z = dm.Auxiliary(lambda q, v, z, decay: v[0] - decay * (z - q[0]))
    return dm.System(1, lambda q, v: (v @ v - 9 * q @ q) / 2, auxiliary={"z": z}, parameters={"decay": 1.0})


def run_and_error(method, h, stiffness, z=0.0):
    problem = dm.Problem(follower(), q0=[0], v0=[3], t_end=4, parameters={"decay": stiffness / h}, auxiliary={"z": z})
    run = dm.integrate(problem, method, h=h)
    return run, abs(run.auxiliary["z"] - np.sin(3 * run.t))[run.t > 2].max()


@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(("method", "h"), [("galerkin4", 0.002), ("galerkin6", 0.0125)])
def test_the_warning_gives_the_error_that_stiffness_adds(method, h, start):
    with pytest.warns(dm.ModelWarning, match="'z' is stiff, with h times its rate of decay about 30,"):
        run, error = run_and_error(method, h, 30, start)
    assert error > 10 * run_and_error(method, h, 1)[1]
    assert 0.5 < float(re.search(r"roughly (\S+)", run.warnings[0])[1]) / error < 2


@pytest.mark.parametrize(
    ("method", "h", "stiffness"), [("galerkin4", 0.05, 30), ("galerkin6", 0.0125, 10), ("galerkin6", 0.0125, 1e5)]
)
def test_a_run_is_silent_where_stiffness_adds_little(method, h, stiffness):
    run, error = run_and_error(method, h, stiffness)
    assert not run.warnings and error < 3 * run_and_error(method, h, 1)[1]
