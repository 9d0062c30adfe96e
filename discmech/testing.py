"""Hypothesis strategies for random models, and assertions about methods. It needs the extra `discmech[testing]`."""

try:
    from ._testing.assertions import (
        assert_constraints,
        assert_energy,
        assert_energy_bounded,
        assert_momentum,
        assert_order,
        assert_reversible,
        assert_symmetric,
        assert_symplectic,
    )
    from ._testing.strategies import mechanisms, problems, systems
except ModuleNotFoundError as error:
    if error.name != "hypothesis":
        raise
    raise ModuleNotFoundError("discmech.testing needs Hypothesis: pip install hypothesis", name=error.name) from None

__all__ = [
    "assert_constraints",
    "assert_energy",
    "assert_energy_bounded",
    "assert_momentum",
    "assert_order",
    "assert_reversible",
    "assert_symmetric",
    "assert_symplectic",
    "mechanisms",
    "problems",
    "systems",
]
