"""Auxiliary states with everything else that a run can do."""

import pickle

import numpy as np
import pytest
from scipy.optimize import brentq

import discmech as dm

from support.auxiliary import arm, arm_exactly, motor, motor_exactly, state

METHODS = ["del", "rk4", "dop853", "projected-rk45", dm.methods.Composition("del", order=4)]


@pytest.mark.parametrize("method", METHODS)
def test_they_are_saved_and_resumed_bit_for_bit(method, tmp_path):
    whole = dm.integrate(motor(), method, h=0.1)
    dm.integrate(motor(), method, h=0.1, t_end=0.73).save(tmp_path / "run.npz")
    first = dm.load(tmp_path / "run.npz")
    assert np.array_equal(first.auxiliary["stress"][:8], whole.auxiliary["stress"][:8])
    assert np.array_equal(state(dm.integrate(motor(), method, h=0.1, resume=first)), state(whole))


def test_the_equations_take_other_values_of_them():
    system, q, v = motor().system, [0, 0], [0, 0]
    assert system.at(q, v).forces == pytest.approx([-0.3, 0.3])
    assert system.at(q, v, auxiliary={"current": 2}).acceleration == pytest.approx([1.3 / 0.7, 0.3 / 1.9])
    with pytest.raises(dm.ModelError, match="curent"):
        system.at(q, v, auxiliary={"curent": 2})


def test_a_stiff_one_is_resumed_bit_for_bit():
    whole, first = (dm.integrate(motor(1e-6), "del", h=0.1, t_end=t) for t in (2.0, 1.0))
    rest = dm.integrate(motor(1e-6), "del", h=0.1, resume=first)
    assert np.array_equal(rest.auxiliary["current"], whole.auxiliary["current"][10:])


def oscillator(rate=lambda q, v, z: -z, initial=1.0, **options):
    options = {
        "lagrangian": lambda q, v: (v @ v - q @ q) / 2,
        "auxiliary": {"z": dm.Auxiliary(rate, initial)},
    } | options
    return dm.Problem(dm.System(1, **options), q0=[1.0], t_end=1.0)


def test_resuming_notices_another_rate_or_another_initial_value():
    first = dm.integrate(oscillator(initial=0.0), h=0.1, t_end=0.5)
    with pytest.raises(dm.ModelError, match="another system"):
        dm.integrate(oscillator(lambda q, v, z: -2 * z, 0.0), h=0.1, resume=first)
    with pytest.warns(dm.ModelWarning, match="other initial data"):
        dm.integrate(oscillator(), h=0.1, resume=first)


@pytest.mark.parametrize("method", ["del", "rk4", "projected-rk45"])
def test_a_sweep_has_the_bits_of_single_runs(method):
    stiffest = 1e-6 if method == "del" else 0.2
    problems = [motor(x, current=k) for k, x in enumerate(np.geomspace(stiffest, 1, 40))]
    runs = dm.ensemble(problems, method, h=0.05, observe={"power": lambda q, v, current: 1.5 * current})
    for k in (0, 17, 39):
        assert np.array_equal(state(runs[k]), state(dm.integrate(problems[k], method, h=0.05)))
        assert runs[k].auxiliary["current"][0] == k
        assert np.array_equal(runs[k].observed["power"], 1.5 * runs[k].auxiliary["current"])


def test_a_mechanisms_sweep_and_its_pickle_have_the_bits_of_single_runs():
    problems = [arm(auxiliary={"a": x}) for x in np.linspace(0, 1, 20)]
    runs = dm.ensemble(problems, "del", h=0.05)
    alone = dm.integrate(pickle.loads(pickle.dumps(problems[7])), "del", h=0.05)
    assert np.array_equal(runs[7].auxiliary["a"], alone.auxiliary["a"])
    assert alone.auxiliary["a"][0] == 7 / 19
    assert dm.integrate(problems[7].replace(t_end=0.1), h=0.05).auxiliary["a"][0] == 7 / 19


def test_they_are_found_at_set_times():
    run = dm.integrate(motor(), "galerkin6", h=0.1, save_at=[0.123, 1.777])
    assert state(run, 0) == pytest.approx(motor_exactly(0.123), abs=1e-7)
    assert state(run, 1) == pytest.approx(motor_exactly(1.777), abs=1e-6)


@pytest.mark.parametrize("method", ["galerkin4", "rk4", "dop853", "joint-rk4"])
def test_an_event_finds_where_one_crosses_a_level(method):
    event = dm.Event(lambda hinge, a: a - 0.6, joints="hinge", direction=1, name="active")
    found = dm.integrate(arm(events=[event]), method, h=0.01).events["active"]
    assert found.t == pytest.approx([brentq(lambda t: arm_exactly()(t)[2] - 0.6, 0, 0.3)], abs=1e-7)


@pytest.mark.parametrize("method", ["galerkin4", "rk4", "dop853", dm.methods.Composition("del", order=4)])
def test_a_handler_reads_and_resets_one(method):
    fire = dm.Event(lambda q, v, z: z - 0.5, handler=lambda q, v, z: (q, v + z, {"z": 1.0}), name="fire")
    run = dm.integrate(oscillator().replace(events=[fire], t_end=2.2), method, h=0.02)
    times = np.log(2) * np.arange(1, 4)
    assert run.events["fire"].t == pytest.approx(times, abs=1e-7)
    assert run.auxiliary["z"][-1] == pytest.approx(np.exp(times[-1] - 2.2), abs=1e-7)
    assert run.q[-1, 0] == pytest.approx(np.cos(2.2) + 0.5 * np.sin(2.2 - times).sum(), abs=1e-6)


@pytest.mark.parametrize(("method", "error"), [("del", 2e-3), ("galerkin4", 2e-6), ("gauss4", 2e-6)])
@pytest.mark.parametrize("inductance", [2e-3, 5e-5])
def test_a_stiff_one_is_as_accurate_just_after_a_step_as_at_its_end(method, error, inductance):
    """The first is reached by a step back, for which hλ is -2 with the smaller inductance."""
    times = [1.1 + 1e-7, 1.2 + 1e-4, 1.3 + 1e-3]
    run = dm.integrate(motor(inductance, 0.55), method, h=0.05, save_at=times)
    assert run.auxiliary["current"] == pytest.approx([motor_exactly(t, inductance, 0.55)[4] for t in times], abs=error)


def test_an_event_just_after_a_step_does_not_warn_of_a_stiff_one():
    nothing = dm.Event(every=0.5 + 1e-8, handler=lambda q, v: (q, v))
    run, plain = (dm.integrate(motor(1e-6).replace(events=x), "galerkin4", h=0.05) for x in ([nothing], []))
    assert state(run) == pytest.approx(state(plain), abs=1e-8)


def test_a_handler_that_leaves_them_alone_does_not_reset_them():
    run = dm.integrate(motor().replace(events=[dm.Event(every=0.37, handler=lambda q, v: (q, v))]), "galerkin6", h=0.05)
    assert state(run) == pytest.approx(motor_exactly(2.0), abs=1e-8)


def test_a_dip_between_two_steps_is_found():
    dip = dm.Event(lambda q, v, z: z + 0.999, name="dip")
    problem = oscillator(lambda q, v, t: -np.sin(t)).replace(events=[dip], t_end=4.0)
    assert dm.integrate(problem, "galerkin8", h=0.4).events["dip"].t == pytest.approx(
        [np.arccos(-0.999), 2 * np.pi - np.arccos(-0.999)], abs=1e-7
    )


def test_a_controller_sees_them():
    seen = []
    controller = dm.Controller(lambda state: [seen.append(state.auxiliary["z"]) or 0.0], period=0.25)
    dm.integrate(oscillator().replace(controller=controller), "galerkin6", h=0.125)
    assert seen == pytest.approx(np.exp(-0.25 * np.arange(len(seen))), abs=1e-9)
    assert len(seen) >= 4


def test_an_observer_that_cannot_be_traced_sees_them():
    run = dm.integrate(motor(), h=0.1, observe={"on": lambda q, v, current: 1.0 if current > 0.5 else 0.0})
    assert np.array_equal(run.observed["on"], run.auxiliary["current"] > 0.5)
    assert 0 < run.observed["on"].mean() < 1


def test_they_are_states_in_plots_and_tables(tmp_path):
    run = dm.integrate(motor(), h=0.1)
    assert np.array_equal(run.plot("current").lines[0].get_ydata(), run.auxiliary["current"])
    run.to_csv(tmp_path / "run.csv")
    assert "auxiliary.stress" in (tmp_path / "run.csv").read_text().splitlines()[0].split(",")
    assert not dm.integrate(motor(), h=0.1, save_states=False).auxiliary


def test_a_parameter_that_only_a_rate_reads_is_not_called_unread():
    assert not dm.integrate(motor(0.4), h=0.1).warnings


def test_a_study_finds_a_reference_that_a_stiff_one_does_not_spoil():
    study = dm.convergence(motor(1e-9), ["galerkin6"], h=[0.2, 0.1, 0.05])
    assert "'galerkin8'" in str(study) and "warned" not in str(study)
    assert study.orders["galerkin6"]["q"] == pytest.approx(6, abs=0.15)


def test_the_audit_blames_no_method_for_what_the_states_do():
    report = dm.audit(motor(), "del", h=0.05)
    assert report.symmetric.holds is True
    assert [x.holds for x in (report.symplectic, report.reversible, report.energy, report.energy_bounded)] == [None] * 4
    assert dm.audit(oscillator(), "del", h=0.05).symplectic.holds is True  # no force reads this one


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: oscillator(lambda q, v, z: [z, z]), "as many numbers as its initial value has, 1, but it returns 2"),
        (lambda: oscillator(lagrangian=lambda q, v, z: v @ v / 2 - z * q[0]), "Lagrangian reads .* 'z'.* only forces"),
        (lambda: oscillator(parameters={"z": 1.0}), "both a parameter and an auxiliary state"),
        (lambda: oscillator(lambda q, v, zz: zz), "Did you mean 'z'"),
        (lambda: oscillator(initial=np.nan), "initial value"),
        (lambda: oscillator(auxiliary={"z": lambda q, v: 1}), "dict of names and dm.Auxiliary"),
        (lambda: oscillator(auxiliary={"t": dm.Auxiliary(lambda q, v: 1)}), "other than q, v and t"),
        (lambda: oscillator(lagrangian=None, hamiltonian=lambda q, p: p @ p / 2), "Give its Lagrangian"),
        (lambda: oscillator().replace(auxiliary={"y": 1}), "Unknown auxiliary state 'y'"),
        (lambda: oscillator().replace(auxiliary={"z": [1, 2]}), "state 'z'"),
        (lambda: dm.equilibrium(oscillator()), "cannot take auxiliary states"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(dm.ModelError, match=message):
        make()


def test_a_spring_cannot_read_one_but_may_vary_beside_it():
    def mechanism(stiffness):
        spring = dm.forces.Spring("ground", "bob", stiffness=stiffness)
        states = {"z": dm.Auxiliary(lambda z: -z, 1.0)}
        return dm.Mechanism([dm.Body("bob", 1.0, [1, 1, 1], [0, 0, -1])], forces=[spring], auxiliary=states)

    assert mechanism(lambda t: 1 + t).auxiliary.keys() == {"z"}
    with pytest.raises(dm.ModelError, match="only forces"):
        mechanism(lambda t, z: 1 + z)


@pytest.mark.parametrize("method", ["del", "rk4", "dop853", "projected-rk45"])
def test_a_rate_that_leaves_its_domain_ends_the_run_with_an_error(method):
    with pytest.raises(dm.StepError) as caught:
        dm.integrate(oscillator(lambda q, v, t: np.sqrt(0.5 - t)), method, h=0.1)
    assert "auxiliary state 'z'" in str(caught.value)
    assert np.isfinite(caught.value.trajectory.auxiliary["z"]).all()
