"""The experiments' tables, against those printed in Wendlandt (1997)."""

import _thesis
import double_spherical_pendulum
import pytest
import rigid_body

import discmech as dm


@pytest.mark.parametrize("experiment", [rigid_body, double_spherical_pendulum], ids=["2.1", "2.2"])
def test_table(experiment):
    table = experiment.compute(getattr(dm.models, experiment.__name__)())[-1]
    assert _thesis.deviation(table, experiment.PRINTED) < 0.01
