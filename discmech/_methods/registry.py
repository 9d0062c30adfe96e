"""The methods that have names."""

from __future__ import annotations

from .._errors import ModelError, unknown
from .energy_momentum.method import EnergyMomentum
from .generalized_alpha import GeneralizedAlpha
from .joint_space.method import InJointSpace
from .method import Method
from .nonsmooth.impulses import SequentialImpulse
from .runge_kutta.dop853 import Dop853
from .runge_kutta.explicit import CLASSICAL, Classical
from .runge_kutta.families import gauss, lobatto, radau
from .runge_kutta.method import RungeKutta, named
from .runge_kutta.projected import Projected
from .splitting.method import SPLITTINGS
from .synonyms import equivalent
from .variational.euler_lagrange import SYMMETRIC_VARIATIONAL
from .variational.named import NAMED

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        *map(NAMED.__getitem__, ("del", "rattle", "shake", "verlet")),
        EnergyMomentum("energy-momentum", 2, {"energy", *SYMMETRIC_VARIATIONAL} - {"symplectic"}),
        *(NAMED[f"galerkin{order}"] for order in (4, 6, 8)),
        *SPLITTINGS,
        *map(Classical, CLASSICAL),
        RungeKutta([[0]], [1], [[1]], name="symplectic-euler"),
        RungeKutta([[1]], [1], name="implicit-euler"),
        RungeKutta([[1 / 2]], [1], name="implicit-midpoint"),
        named("gauss4", gauss(2)),
        named("gauss6", gauss(3)),
        named("lobatto4", lobatto(3)),
        named("lobatto6", lobatto(4)),
        named("radau5", radau(3)),
        Dop853(),
        Projected(),
        GeneralizedAlpha(),
        *map(InJointSpace, ("del", "galerkin4", "galerkin6", "galerkin8", "semi-implicit-euler", "rk4")),
        SequentialImpulse(),
    )
}


def get(method: str | Method) -> Method:
    """The `Method` that `method` names, such as "del". A method object is returned as it is."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise ModelError(
            f"A method is a name or an object from dm.methods, not {method!r:.60}. "
            "Wrap a discrete Lagrangian in dm.methods.Variational, and a step in dm.methods.Stepper."
        )
    if method not in METHODS:
        if advice := equivalent(method):
            raise ModelError(f"Unknown method {method!r}. Use {advice}.")
        raise unknown("method", method, METHODS)
    return METHODS[method]


for _method in METHODS.values():
    vars(_method)["_by_name"] = get  # so that it is pickled as its name
