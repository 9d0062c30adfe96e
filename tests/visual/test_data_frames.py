"""Runs and studies as pandas data frames."""

import csv
import sys

import numpy as np
import pytest

import discmech as dm

from support.crane import crane_run

pd = pytest.importorskip("pandas")


def test_a_mechanism_has_columns_by_body_and_joint():
    run = crane_run()
    frame = run.to_dataframe()
    assert frame.columns[0] == "t"
    assert frame.columns.is_unique
    assert not frame.filter(regex=r"^[qvp]\[").size
    for heading, values in {
        "body.hook.position[2]": run.q[:, 9],
        "body.hook.p[1]": run.p[:, 8],
        "body.jib.angular_velocity[2]": run.body("jib").angular_velocity[:, 2],
        "joint.slew.position": run.joint("slew").position,
        "joint.hoist.reaction[4]": run.joint("hoist").reaction[:, 4],
        "joint.hoist.effort[1]": np.full(21, 5),
        "work.controller": run.work["controller"],
    }.items():
        assert np.array_equal(frame[heading], values)
    frame.loc[:, "energy"] = 0.0
    assert run.energy.all()


def test_a_system_without_names_has_the_columns_of_its_csv(tmp_path):
    run = dm.integrate(dm.models.kepler(), h=0.01, t_end=0.1)
    run.to_csv(tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert run.to_dataframe().equals(pd.DataFrame(np.array(rows, dtype=float), columns=header))


def test_names_outlast_saving_and_reach_an_ensemble(tmp_path):
    system = dm.System(2, lambda q, v: v @ v / 2 - q @ q, names=["r", "θ"])
    run, _ = dm.ensemble([dm.Problem(system, q0=[1, k], t_end=0.2) for k in (2, 3)], h=0.1)
    run.save(tmp_path / "a.npz")
    assert np.array_equal(dm.load(tmp_path / "a.npz").to_dataframe()["θ.q"], run.q[:, 1])


def test_a_run_without_states():
    run = dm.integrate(dm.models.chain(1), h=0.01, t_end=0.02, save_states=False)
    assert {"t", "energy", "momentum.linear[0]"} < set(run.to_dataframe())


def test_a_convergence_study_has_a_row_of_numbers_for_each_run():
    study = dm.convergence(dm.models.kepler(), ["del", "rk4"], h=[0.02, 0.01, 0.005], t_end=0.2)
    frame = study.to_dataframe().set_index(["method", "h"])
    assert (frame.dtypes == np.float64).all()
    assert frame.loc["rk4", "p"].tolist() == study.errors["rk4"]["p"].tolist()
    assert frame.loc[("del", 0.01), "order in q"] == study.orders["del"]["q"]


def test_other_studies_give_their_tables():
    comparison = dm.compare(dm.models.kepler(), ["del", "rk4"], h=0.01, t_end=0.2)
    assert (
        comparison.to_dataframe().set_index("method").loc["rk4", "energy"] == comparison.errors["rk4"]["energy"].max()
    )
    linear = dm.linear_stability("verlet", h=[1, 3]).to_dataframe()
    assert linear["phase error"].isna().tolist() == [False, True]


def test_the_modified_energy_has_a_row_for_each_time_and_takes_a_style(tmp_path):
    found = dm.modified_energy(dm.models.kepler(), "verlet", h=0.01, t_end=0.2)
    assert np.array_equal(found.to_dataframe().set_index("t")["modified energy"].loc[found.t], found.values)
    found.to_csv(tmp_path / "energies.csv")
    assert np.array_equal(np.loadtxt(tmp_path / "energies.csv", delimiter=",", skiprows=1), found.to_dataframe())
    assert [line.get_linewidth() for line in found.plot(lw=2).lines] == [2, 2]


def test_without_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        crane_run().to_dataframe()
