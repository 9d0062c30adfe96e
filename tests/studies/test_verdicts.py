"""The studies' verdicts on known methods from awkward starts, and their notes of warnings."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import cycle

import numpy as np
import pytest

import discmech as dm
from discmech import testing
from discmech._studies.audit.examination import Examination, examine
from discmech._studies.remarks import warned
from discmech.methods import Composition, Stepper, Variational

from support.examples import assert_close, double_pendulum, kepler, pendulum

EXACT = ["symplectic", "symmetric", "reversible", "momentum", "energy"]


def verdicts(problem, method, h, names=EXACT):
    return {name: finding.holds for name, finding in examine(problem, method, h, None, names).items()}


@cache
def well():
    return dm.System(
        2,
        lambda q, v, m, k: m * (v @ v / 2 - k * (q @ q) ** 2),
        symmetries={"L": lambda q: [-q[1], q[0]]},
        parameters={"m": 3.0, "k": 0.4},
    )


def splitting(*weights):
    """Kicks and drifts by turns."""

    def step(system, t, q, p, h):
        m, k = system.parameters["m"], system.parameters["k"]
        for kick, drift in zip(weights[::2], weights[1::2], strict=True):
            p = p - kick * h * 4 * m * k * (q @ q) * q
            q = q + drift * h * p / m
        return q, p

    return step


def heun(system, t, q, p, h):
    (qa, pa), (_, pb) = (splitting(*weights)(system, t, q, p, h) for weights in [(0.5, 1), (0, 1, 0.5, 0)])
    return qa, pa + pb - p


KNOWN = {
    "verlet": ("verlet", "symplectic symmetric reversible momentum"),
    "energy-momentum": ("energy-momentum", "symmetric reversible momentum energy"),
    "semi-implicit-euler": ("semi-implicit-euler", "symplectic momentum"),
    "rk4": ("rk4", ""),
    "lopsided": (Composition("verlet", weights=[0.3, 0.7]), "symplectic momentum"),
    "rectangle": (Variational(lambda L, a, b, h: h * L(b, (b - a) / h)), "symplectic momentum"),
    "drift-kick-drift": (Stepper(splitting(0, 0.5, 1, 0.5)), "symplectic symmetric reversible momentum"),
    "heun": (Stepper(heun), ""),
}


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize(
    ("q0", "v0", "mass", "length", "time"),
    [([1, 0], [0, 0], 3, 1, 1), ([0, 0], [1, 0], 1e-26, 1e-10, 1e-13), ([1, 0], [0, 0.5], 6e24, 1e11, 1e7)],
    ids=["at rest", "tiny, from the origin", "huge"],
)
def test_known_methods_get_their_known_verdicts(name, q0, v0, mass, length, time):
    method, kept = KNOWN[name]
    problem = dm.Problem(
        well(),
        q0=length * np.array(q0),
        v0=length / time * np.array(v0),
        t_end=5 * time,
        parameters={"m": mass, "k": 0.4 / (length * time) ** 2},
    )
    assert verdicts(problem, method, 0.01 * time) == {claim: claim in kept.split() for claim in EXACT}


def test_verlet_is_symplectic_where_most_masses_start_at_rest():
    assert dm.audit(dm.models.fermi_pasta_ulam(), "verlet", h=0.01).symplectic


def wisdom_holman(system, t, q, p, h):
    def kick(q):
        return h / 2 * 1.5e-4 * q / (q @ q) ** 2.5

    p = p + kick(q)
    r = np.linalg.norm(q)
    a = 1 / (2 / r - p @ p)
    n, c, s = a**-1.5, 1 - r / a, q @ p / np.sqrt(a)
    x = n * h
    for _ in range(30):
        x -= (x - c * np.sin(x) + s * (1 - np.cos(x)) - n * h) / (1 - c * np.cos(x) + s * np.sin(x))
    q1 = (1 + a / r * (np.cos(x) - 1)) * q + (h + (np.sin(x) - x) / n) * p
    r1 = np.linalg.norm(q1)
    return q1, -np.sqrt(a) * np.sin(x) / (r * r1) * q + (1 + a / r1 * (np.cos(x) - 1)) * p + kick(q1)


def test_the_error_of_differences_is_not_blamed_on_a_stepper():
    system = dm.System(2, lambda q, v: v @ v / 2 + (q @ q) ** -0.5 - 0.5e-4 * (q @ q) ** -1.5)
    problem = dm.Problem(system, q0=[0.4, 0], v0=[0, 2], t_end=20)
    testing.assert_symplectic(problem, Stepper(wisdom_holman), h=0.05)
    leaky = Stepper(lambda *state: np.multiply(wisdom_holman(*state), 1 - 1e-6 * state[-1]).tolist())
    assert verdicts(problem, leaky, 0.05, ["symplectic"]) == {"symplectic": False}
    # So far from the origin, differences are all noise.
    far = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0])), q0=[1e9], t_end=5)
    euler = Stepper(lambda system, t, q, p, h: (q + h * p, p - h * np.sin(q + h * p)))
    assert verdicts(far, euler, 0.01, ["symplectic"]) == {"symplectic": None}


def test_a_stepper_with_a_memory_is_undecided_and_composes():
    def remembering():
        last = []

        def step(system, t, q, p, h):
            p = p + h / 2 * (last.pop() if last else system.at(q, 0 * q).dL_dq)
            q = q + h * p / 3
            last.append(system.at(q, 0 * q).dL_dq)
            return q, p + h / 2 * last[0]

        return Stepper(step)

    problem = dm.Problem(well(), q0=[1, 0], v0=[0, 1], t_end=1)
    assert set(verdicts(problem, remembering(), 0.01).values()) == {None}
    assert_close(*(dm.integrate(problem, Composition(x, order=4), h=0.1).q for x in (remembering(), "verlet")), 1e-14)


def test_a_stepper_that_keeps_a_constraint():
    def rattle(system, t, q, p, h):
        weight, mass = np.array([0, 0, -1.7 * 9.81]), 1.7
        free = q + h * (p + h / 2 * weight) / mass
        q1 = free - q * (free @ free - 1) / (free @ q + np.sqrt((free @ q) ** 2 - q @ q * (free @ free - 1)))
        p = mass * (q1 - q) / h + h / 2 * weight
        return q1, p - q1 * (q1 @ p) / (q1 @ q1)

    found = verdicts(pendulum(v0=[0, 0, 0]), Stepper(rattle), 0.01, [*EXACT, "constraints"])
    assert found == {claim: claim != "energy" for claim in found}


def test_what_the_system_itself_does_is_not_blamed_on_the_method():
    def problem(lagrangian, q0, v0, **options):
        return dm.Problem(dm.System(len(q0), lagrangian, **options), q0=q0, v0=v0, t_end=1)

    def swing(q, v):
        return v @ v / 2 + np.cos(q[1])

    escape = problem(lambda q, v: v @ v / 2 + q[0] ** 3, [0.1], [0])
    late = problem(swing, [0, 1], [1, 0], forces=lambda q, v: [0, -1e-3 * v[1] * np.maximum(q[0] - 50, 0)])
    for unbounded in (escape, late):
        assert verdicts(unbounded, "del", 0.01, ["energy_bounded"]) == {"energy_bounded": None}
    sideways = problem(swing, [0, 1], [0, 0], forces=lambda q, v: [-v[0], 0])
    assert verdicts(sideways, "del", 0.01, ["symplectic"]) == {"symplectic": None}
    faint = problem(
        lambda q, v: v @ v - (q @ q) ** 2 - 3e-10 * q[0], [1, 0], [0, 1], symmetries={"L": lambda q: [-q[1], q[0]]}
    )
    assert verdicts(faint, "del", 0.01, ["momentum"])["momentum"] is not False


def test_redundant_constraints_under_an_explicit_method_take_differences():
    system = dm.System(3, lambda q, v: v @ v - q[0] ** 4, constraints=lambda q: [q[1] - q[0], q[2] - q[1], q[2] - q[0]])
    found = examine(dm.Problem(system, q0=[1, 1, 1], t_end=5), "semi-implicit-euler", 0.01, None, ["symplectic"])
    assert found["symplectic"] and found["symplectic"].tolerance == 1e-8


def test_an_order_that_is_still_changing_is_neither_passed_nor_denied():
    def blend(system, t, q, p, h):
        q, p = splitting(0.5, 1, 0.5, 0)(system, t, q, p, h)
        return q, p * (1 + 0.003 * h * h)

    problem, method = dm.Problem(well(), q0=[1, 0], t_end=1), Stepper(blend, order=2)
    with pytest.raises(AssertionError, match="has not settled"):
        testing.assert_order(problem, method, h=[0.1, 0.01, 0.001])
    notes = dm.convergence(problem, method, h=[1e-3, 5e-4, 2.5e-4]).notes
    assert "declares order 2, which it does not reach" in notes["stepper"]["q"] + notes["stepper"]["p"]


def test_a_given_runs_own_error_does_not_bend_the_order():
    steps, problem = [0.04, 0.02, 0.01, 0.005], pendulum()
    study = dm.convergence(problem, "del", h=steps, reference=dm.integrate(problem, h=0.004))
    assert_close(study.orders["del"]["q"], 2, 0.2)
    assert "below the reference's accuracy" in study.notes["del"]["q"]


def test_the_reference_meets_a_wall_that_the_finest_step_meets():
    system = dm.System(1, lambda q, v: v @ v / 2 - 5 * np.maximum(1 - ((q[0] - 0.61) / 0.004) ** 2, 0) ** 4)
    study = dm.convergence(dm.Problem(system, q0=[0], v0=[1], t_end=1), "del", h=[1, 2.0**-13])
    coarse, fine = study.errors["del"]["p"]
    assert fine < 0.01 and abs(coarse - 2) < 0.01


@cache
def spoiled():
    terms = [
        dm.Term(lambda q, v: v[0] @ v[0], [[0], [1], [2]]),
        dm.Term(lambda q, v: -((q[0] @ np.cross(q[1], q[2])) ** 2), [[0, 1, 2]], name="volume"),
    ]
    system = dm.System((3, 3), terms, symmetries={"Lz": lambda q: np.cross([0, 0, 1], q)})
    return dm.Problem(system, q0=np.eye(3), v0=np.arange(9).reshape(3, 3) % 4 / 4, t_end=1)


@pytest.mark.parametrize(
    "pool",
    [nullcontext, lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))],
    ids=["here", "threads", "processes"],
)
def test_studies_note_what_their_runs_warn_of_and_issue_nothing(pool, capfd):
    problem, methods = spoiled(), ["del", "energy-momentum"]
    with pool() as executor:
        studies = [
            dm.convergence(problem, methods, h=[0.1, 0.05], executor=executor),
            dm.work_precision(problem, methods, h=[0.1, 0.05], executor=executor),
            dm.compare(problem, methods, h=0.05, executor=executor),
            dm.audit(problem, "energy-momentum", h=0.05, executor=executor),
        ]
    for study in studies:
        [note] = [line for line in str(study).splitlines() if " warned " in line]
        assert note.startswith("energy-momentum warned at h = 0.") and "'volume'" in note
    assert "'volume'" in studies[0].notes["energy-momentum"]["q"] and "volume" not in studies[0].notes["del"]["q"]
    assert "Warning" not in capfd.readouterr().err


def test_a_reference_that_warned_is_noted():
    problem = spoiled()
    with pytest.warns(dm.ModelWarning):
        run = dm.integrate(problem, "energy-momentum", h=0.001)
    assert "The reference warned at h = 0.001" in str(dm.convergence(problem, "del", h=[0.1, 0.05], reference=run))


def test_warnings_that_differ_only_in_figures_are_one_note():
    by_step = {0.1: ["'j1' reached 3.5e+01.", "Energy is lost."], 0.05: ["'j1' reached -2.25.", "'j2' reached 4."]}
    assert warned("m", by_step) == [
        "m warned at h = 0.1 and 0.05: 'j1' reached -2.25.",
        "m warned at h = 0.1: Energy is lost.",
        "m warned at h = 0.05: 'j2' reached 4.",
    ]


@pytest.mark.parametrize("study", [dm.compare, dm.convergence, dm.work_precision, dm.audit])
def test_a_study_refuses_days_of_steps(study):
    with pytest.raises(dm.ModelError, match=r"6.28e\+12 steps.* at most 1e\+10"):
        study(kepler(), "del", h=1e-12)
    if study is not dm.audit:
        with pytest.raises(dm.ModelError, match=r"at most 1e\+08 if its method runs Python"):
            study(kepler(), Stepper(heun), h=1e-8)


def test_energy_at_round_off_decides_nothing_for_an_error_controlled_method():
    problem = dm.Problem(well(), q0=[1, 0.2], v0=[0.1, 0.7], t_end=1)
    finding = examine(problem, "dop853", 0.01, None, ["energy_bounded"])["energy_bounded"]
    assert finding.holds is None
    assert "round-off" in finding.note


def test_an_error_controlled_method_is_probed_on_the_time_scale_of_the_motion():
    names = ["symmetric", "reversible", "momentum", "energy", "constraints"]
    found = examine(double_pendulum(), "projected-rk45", 1e-3, None, names)
    assert [found[name].holds for name in names] == [False, False, False, False, True]
    assert 0.1 < float(found["constraints"].note.removeprefix("up to h = ")) < 5


def test_an_energy_of_zero_has_an_order():
    level = dm.Problem(dm.System(1, lambda q, v: 0.65 * v @ v + 9.81 * np.sin(q[0])), q0=[0], t_end=1)
    study = dm.convergence(level, "del", h=[0.04, 0.02, 0.01])
    assert study.orders["del"]["energy"] == pytest.approx(2, abs=0.01)
    assert not study.notes["del"]["energy"]


def test_the_audit_tells_whether_the_method_or_the_motion_is_not_reversible():
    for problem, excused in ((dm.models.charge_in_magnetic_field(), True), (kepler(), False)):
        found = examine(problem.replace(t_end=1), "rk4", 0.01, None, ["reversible"])["reversible"]
        assert (found.holds, "nor is the true motion" in found.note) == (False, excused)


def test_a_state_that_gives_only_noise_leaves_the_verdict_open():
    examination, noise = Examination(kepler(), "del", 0.01), cycle([1e-3, 1e-6])
    assert examination._exact(lambda probe, h: 0.0, 1e-11).holds is True
    assert examination._exact(lambda probe, h: next(noise) if probe.problem.t0 else 0.0, 1e-11).holds is None


def test_a_finding_does_not_depend_on_the_audits_before_it():
    used = pendulum()
    for method, h, t_end in [("rk4", 0.01, 1), ("del", 0.01, 1), ("del", 0.01, 3), ("del", 0.003, 3)]:
        assert repr(examine(used, method, h, t_end, EXACT)) == repr(examine(pendulum(), method, h, t_end, EXACT))
