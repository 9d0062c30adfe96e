"""`System`: a Lagrangian or a Hamiltonian, with its constraints, forces and symmetries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _reprs
from .._checks import Array
from .._compile.lock import compiling
from .._dynamics.bound_model import BoundModel
from .._dynamics.state import State
from .._errors import ModelError
from .._model import degenerate, terms
from .._model.model import Model, TracedTerm, mass_matrix, negative
from .._model.nonholonomic import as_velocity_constraint, refuse_velocity_constraints
from .._model.terms import Functions
from .._portable import Portable
from .auxiliary import Auxiliary, checked_auxiliary, checked_values, initial_values, placed, system_rates, with_rates
from .degenerate import state_at
from .description import facts_of, phrases_of

_MOST_IN_BLOCK, _MOST_COORDINATES = 10**5, 10**8


class System(Portable):
    """A mechanical system: d/dt ∂L/∂v - ∂L/∂q = F - Gᵀλ and g(q) = 0, where G = ∂g/∂q.

    `lagrangian(q, v)` returns L, `constraints(q)` the list g, and `forces(q, v)` the vector F. Each of the `symmetries`
    maps q to its infinitesimal generator. They are plain NumPy functions, and further arguments are filled by name:
    `t`, or a key of `parameters`, which is a dict of numbers and arrays. Any consistent units will do. `symmetries` is
    a dict too, and a run has the momentum of each under its name.

    `velocity_constraints(q, v)` returns a list A v + b that must vanish, as for rolling or skating. A and b may
    depend on q and t. They add the reaction -Aᵀμ, by the Lagrange-d'Alembert principle.

    `auxiliary` is a dict of `Auxiliary` states, which have equations of their own. Forces read them by name.

    `hamiltonian(q, p)` returns H, in place of the Lagrangian: q̇ = ∂H/∂p and ṗ = F - ∂H/∂q - Gᵀλ. A force of
    such a system takes (q, v) as before, or (q, p) if its second argument is named p.

    A Lagrangian may also be linear in all velocities, θ(q)·v - H(q), as that of point vortices is.

    `dim` is the number of coordinates. With `dim=(blocks, size)`, q has that shape, and any of the
    functions may be a list of `Term` instead. L or H may also be a dict of named parts, which add up.

    `names` has a name for each block, or without blocks for each coordinate. Plots and data frames use them.
    """

    def __init__(
        self,
        dim: int | tuple[int, int],
        lagrangian: Functions | Mapping[str, Functions] | None = None,
        *,
        hamiltonian: Functions | Mapping[str, Functions] | None = None,
        constraints: Functions | None = None,
        velocity_constraints: Functions | None = None,
        forces: Functions | None = None,
        auxiliary: Mapping[str, Auxiliary] | None = None,
        symmetries: Mapping[str, Functions] | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        sizes = dim if isinstance(dim, tuple | list) else (dim,)
        if len(sizes) not in (1, 2):
            raise ModelError(f"dim must be a number of coordinates or (blocks, size), but it is {dim!r}.")
        width = _checks.count("dim", sizes[-1], most=_MOST_IN_BLOCK)
        shape = (*(_checks.count("dim", blocks, most=_MOST_COORDINATES // width) for blocks in sizes[:-1]), width)
        if not isinstance(symmetries or {}, Mapping) or not all(isinstance(k, str) for k in symmetries or {}):
            raise ModelError("symmetries must be a dict of names and generators, such as {'Lz': lambda q: ...}.")
        if (lagrangian is None) == (hamiltonian is None):
            raise ModelError("A system needs either a lagrangian(q, v) or a hamiltonian(q, p), and not both.")
        values, canonical = terms.checked_parameters(parameters), hamiltonian is not None
        states = checked_auxiliary(auxiliary, values)
        z = placed(states)
        with compiling():
            generators = {
                name: terms.trace_terms(given, terms.symmetry(name), shape, values)
                for name, given in (symmetries or {}).items()
            }
            model = Model(
                shape=shape,
                blocks=shape[0] if len(shape) == 2 else 1,
                size=shape[-1],
                shared=sum(value.size for value in values.values()),
                lagrangian=(
                    [
                        term.derive(negative)
                        for term in terms.trace_parts(hamiltonian, terms.HAMILTONIAN, shape, values, z)
                    ]
                    if canonical
                    else terms.trace_parts(lagrangian, terms.LAGRANGIAN, shape, values, z)
                ),
                constraints=terms.trace_terms(constraints, terms.CONSTRAINTS, shape, values, z),
                velocity_constraints=[
                    as_velocity_constraint(term)
                    for term in terms.trace_terms(velocity_constraints, terms.VELOCITY_CONSTRAINTS, shape, values, z)
                ],
                forces=terms.trace_terms(forces, replace(terms.FORCES, canonical=canonical), shape, values, z),
                discrete_states=len(z),
                symmetries=generators,
                parameters={name: value.shape for name, value in values.items()},
                coordinate=lambda block, i: f"q[{block}, {i}]" if len(shape) == 2 else f"q[{i}]",
                hamiltonian=canonical,
                names=() if names is None else _checked_names(names, shape),
            )
            if canonical:
                refuse_velocity_constraints(model, "a Hamiltonian system", "Give its Lagrangian.")
            model = with_rates(_whole(model), z, system_rates(states, z, shape, values))
        self._bound = BoundModel(model, values, initial_values(states))

    @property
    def dim(self) -> int | tuple[int, int]:
        """The number of coordinates, or (blocks, size)."""
        shape = self._bound.model.shape
        return shape[0] if len(shape) == 1 else (shape[0], shape[1])

    @property
    def parameters(self) -> Mapping[str, Array]:
        """The value of each parameter, by name."""
        return self._bound.parameters

    def at(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        t: float = 0.0,
        *,
        p: ArrayLike | None = None,
        auxiliary: Mapping[str, ArrayLike] | None = None,
    ) -> State:
        """The continuous equations at the position `q`, with the velocity `v` or else the momentum `p`, at time `t`.

        Each vector has the shape of the system's q. The state need not satisfy the constraints. A Lagrangian that is
        linear in v needs only q. `auxiliary` gives the auxiliary states by name, and any that it leaves out have their
        initial values.

        Returns a `State`, with the `energy`, `mass_matrix`, `acceleration`, `multipliers` and more.
        """
        inside, t = self._bound.with_auxiliary(checked_values(auxiliary)), _checks.number("t", t)
        if (v is None) == (p is None) and not inside.model.degenerate:
            raise ModelError("A state needs either v or p, and not both.")
        position = inside.blocks("q", q)
        if inside.model.degenerate:
            fibre = state_at(inside, "q", position, t, {"v": v, "p": p}, "Give q alone.")
        elif p is None:
            fibre = inside.fibre_of_velocity("v", position, inside.blocks("v", v), t, "Give p= instead.")
        else:
            fibre = inside.fibre_of_momentum(position, inside.blocks("p", p), t)
        return State(inside.model, inside.shared, position, fibre, t)

    def __repr__(self) -> str:
        return _reprs.line("System", *phrases_of(self._bound))

    def _repr_html_(self) -> str:
        return _reprs.card("System", facts_of(self._bound))


def bound(system: System) -> BoundModel:
    """What is inside a system."""
    return system._bound


def as_system(model: BoundModel) -> System:
    """The system that a user sees of it."""
    system = System.__new__(System)
    system._bound = model
    return system


def _checked_names(given: Sequence[str], shape: tuple[int, ...]) -> tuple[str, ...]:
    names = tuple(_checks.name("Each of the names", name) for name in _checks.items("names", given, str, "texts"))
    if not len(names) == len(set(names)) == shape[0]:
        each = "block" if len(shape) == 2 else "coordinate"
        raise ModelError(f"names needs a different name for each {each}, so {shape[0]}, but it is {given!r:.60}.")
    return names


def _whole(model: Model) -> Model:
    """Refuse a coordinate that nothing determines, and a symmetry whose terms do not add up. Mark a degenerate L."""
    covered = np.zeros((model.blocks, model.size), dtype=bool)

    def cover(term: TracedTerm, derivation: terms.Function) -> None:
        arguments = term.function.sx_in()
        used = np.diff(derivation(term.function(*arguments), *arguments[:3]).sparsity().colind()) > 0
        for rows, entries in zip(term.on.T, used.reshape(-1, model.size), strict=True):
            covered[rows] |= entries

    if model.hamiltonian:
        if not model.lagrangian:
            raise ModelError("The Hamiltonian has no terms.")
        covered[:] = True  # Hamilton's equations determine every rate
    for term in () if model.hamiltonian else model.lagrangian:
        cover(term, mass_matrix)
    if not covered.any() and degenerate.is_first_order(model):
        model, covered[:] = degenerate.marked(model), True
    for term in model.all_constraints:
        cover(term, term.normals)
    if not covered.all():
        place = np.argwhere(~covered)[0]
        raise ModelError(
            f"{model.coordinate(*place)} has no kinetic energy and is in no constraint, "
            f"so nothing determines its acceleration. {degenerate.why_massless(model, *place)}"
        )
    for name, traced_terms in model.symmetries.items():
        if len({term.width // term.on.shape[1] for term in traced_terms}) != 1:
            raise ModelError(f"The symmetry {name!r} needs terms, all with the same number of generators.")
    return model
