"""The time that a fresh process takes, and the memory that many models leave behind."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
from _peers import peak_megabytes, race, verdict

import discmech as dm

SCRIPT = "import discmech as dm; dm.integrate(dm.models.double_spherical_pendulum(), h=0.01)"


def random_problem(random):
    """Its numbers are constants in its code, so it shares few kernels with any other."""
    n = random.integers(1, 4)
    masses, coupling = random.uniform(1, 2, n), random.normal(size=(n, n))
    system = dm.System(n, lambda q, v: masses @ v**2 / 2 + np.cos(coupling @ q).sum())
    return dm.Problem(system, q0=random.normal(size=n), t_end=0.1)


def main():
    commands = {
        "import numpy": ["-c", "import numpy"],
        "import discmech": ["-c", "import discmech"],
        "discmech --help": ["-m", "discmech", "--help"],
        "a script that runs the double spherical pendulum": ["-c", SCRIPT],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    processes = {name: partial(run, [sys.executable, *words]) for name, words in commands.items()}
    seconds = race(processes, 5, time.perf_counter)
    print("A fresh process")
    for name, total in seconds.items():
        print(f"  {name}: {total:.2f} s")
    verdict("import discmech over import numpy", seconds["import discmech"] / seconds["import numpy"], at_most=1)

    print("A thousand random models in one process")
    random, peaks = np.random.default_rng(0), []
    for _ in range(4):
        for _ in range(250):
            dm.integrate(random_problem(random), h=0.01)
        peaks.append(peak_megabytes())
    print("  peak MB after each 250:", ", ".join(f"{peak:.0f}" for peak in peaks))
    verdict("MB more after the thousandth than after the 500th", peaks[3] - peaks[1], at_most=20)


if __name__ == "__main__":
    main()
