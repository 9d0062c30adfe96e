import pytest

from discmech._compile.passes import tuning
from discmech._run.ensemble import interface


@pytest.fixture
def alone(monkeypatch):
    """Makes lanes worth while at once, and gives the indices of the members that were run without them."""
    indices, run = [], interface._alone
    monkeypatch.setattr(tuning.Debt, "of_compiling", lambda program: tuning.Debt(0))
    monkeypatch.setattr(interface, "_JOBS_EACH", 1)
    monkeypatch.setattr(interface, "_LONE_JOBS_EACH", 1)
    monkeypatch.setattr(interface, "_alone", lambda problem, k, given: indices.append(k) or run(problem, k, given))
    return indices
