"""A traced system: the form that every method reads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from .._checks import Array, Indices
from .._compile.lock import compiling
from .._compile.reuse import Recent, fingerprint
from .._compile.tracing.graph import evaluate, read_by
from .._compile.tracing.symbol import SX
from .._portable import Reusable
from .auxiliary import AuxiliaryStates

T = TypeVar("T")
#: Makes an expression from a term's value and its symbols q, v and t.
Derivation = Callable[[SX, SX, SX, SX], SX]
#: Derived functions for other models to use again. Their size is that of the functions that they came from.
_derived: Recent[ca.Function] = Recent(20_000)


@dataclass(frozen=True, eq=False)
class Memo:
    """Keeps what is costly to derive from an immutable object for as long as the object lives."""

    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def memo(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._memo:
            with compiling():
                if key not in self._memo:
                    self._memo[key] = build()
        kept: T = self._memo[key]
        return kept

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memo": {}}


@dataclass(frozen=True, eq=False)
class TracedTerm(Memo):
    """One traced function, and the instances of it.

    `function` maps the columns (q, v, t, shared parameters, own parameters) to a column. Instance i
    takes q and v from the blocks `on[i]`, and `own[i]`. `name(i)` says what it is, and
    `name(i, row)` what one row of its result is.
    """

    function: ca.Function
    on: Indices
    own: Array
    name: Callable[..., str]
    #: The discrete states that each instance reads, as further own parameters.
    taps: Indices | None = None
    #: The column of the reported work that each instance's work goes to, if it is reported.
    accounts: Indices | None = None
    #: For constraints: see `Multipliers`.
    independent: NDArray[np.bool_] | None = None
    anchor: Indices | None = None
    least_scales: Array | None = None
    #: Whether a constraint only defines the coordinates, as a quaternion's unit length does.
    intrinsic: bool = False
    #: Whether it is known to have no jump, as the package's own potentials are.
    continuous: bool = False
    #: For a mechanism's joint equations: the number of each instance's joint.
    joints: Indices | None = None
    #: Where a zero in `own` is a value like any other, as a coordinate of a point in the world is.
    incidental: NDArray[np.bool_] | None = None
    #: The name of the part that it belongs to, by which a discrete Lagrangian may ask for it.
    part: str | None = None
    #: For a mechanism's potentials and forces: the name of each instance's element or contact, which is its part.
    owners: NDArray[np.str_] | None = None
    #: Whether the function takes the momentum p in place of v.
    of_momentum: bool = False
    #: Whether it is a constraint on velocities, A(q, t) v + b(q, t) = 0.
    nonholonomic: bool = False
    #: The auxiliary states that each instance reads, if any, as entries of z. They are the last of its taps.
    auxiliary: Indices | None = None

    @property
    def structural_zeros(self) -> list[int]:
        """The own parameters that need no arithmetic in any instance, as most of an axis or an inertia often does."""
        present = self.own if self.incidental is None else np.logical_or(self.own, self.incidental)
        return [k for k, column in enumerate(present.T) if not column.any()]

    @property
    def fingerprint(self) -> bytes:
        return self.memo(fingerprint, lambda: fingerprint(self.function))

    @property
    def width(self) -> int:
        return int(self.function.numel_out(0))

    @property
    def normals(self) -> Derivation:
        """What gives a constraint's rows of G = ∂g/∂q, or of A."""
        return velocity_jacobian if self.nonholonomic else jacobian

    def expression(self) -> tuple[SX, list[SX]]:
        """Its value as an expression, and the function's five arguments that this is in."""
        arguments = self.function.sx_in()
        return self.function(*arguments), arguments

    def _reads(self, argument: int) -> bool:
        def find() -> bool:
            value, arguments = self.expression()
            return bool(ca.depends_on(value, arguments[argument]))

        return self.memo(("reads", argument), find)

    @property
    def reads_velocity(self) -> bool:
        """Or the momentum, if it takes that."""
        return self._reads(1)

    @property
    def reads_time(self) -> bool:
        return self._reads(2)

    @property
    def taps_read(self) -> Indices:
        """For each instance, those of its `taps` that the value depends on."""
        if self.taps is None:
            return self.on[:, :0]
        value, arguments = self.expression()
        return self.taps[:, read_by(value, arguments[4][self.own.shape[1] :, :])]

    @property
    def reads_auxiliary(self) -> bool:
        """Whether its value depends on them. A function that takes any keyword is given them all."""
        if self.auxiliary is None:
            return False
        _, value, z = self._with_symbols_of_z()
        return bool(ca.depends_on(value, z))

    @property
    def by_auxiliary(self) -> TracedTerm:
        """The term whose result is the Jacobian by the auxiliary states that it reads, flattened by rows."""

        def build() -> TracedTerm:
            arguments, value, z = self._with_symbols_of_z()
            return replace(self, function=ca.Function("term", arguments, [ca.densify(ca.vec(ca.jacobian(value, z).T))]))

        return self.memo(AuxiliaryStates, build)

    def _with_symbols_of_z(self) -> tuple[list[SX], SX, SX]:
        assert self.auxiliary is not None
        value, arguments = self.expression()
        return arguments, value, arguments[4][arguments[4].numel() - self.auxiliary.shape[1] :, :]

    def derive(self, derivation: Derivation) -> TracedTerm:
        """The term whose result is the derivation's, with a matrix flattened by rows."""

        def function() -> ca.Function:
            value, arguments = self.expression()
            result = derivation(value, *arguments[:3])
            return ca.Function("term", arguments, [ca.densify(ca.vec(result.T))])

        def build() -> TracedTerm:
            size = self.function.n_instructions()
            return replace(self, function=_derived.get((self.fingerprint, derivation), size, function))

        return self.memo(derivation, build)

    def select(self, instances: Indices) -> TracedTerm:
        """The term of some of the instances."""
        arrays = {key: x[instances] for key, x in vars(self).items() if isinstance(x, np.ndarray)}
        changes: dict[str, Any] = {**arrays, "name": lambda k, *row: self.name(instances[k], *row)}
        return replace(self, **changes)

    def evaluate(self, q: Array, v: Array, t: float, shared: Array, derivation: Derivation | None = None) -> Array:
        """A row of results, or the derivation's, for each instance. `shared` is the parameters, then discrete states.

        For many members of an ensemble, q, v, `shared` and the result have a last axis.
        """
        function = (self.derive(derivation) if derivation else self).function
        n, count, members = len(self.on), function.numel_in(3), q.shape[2:]
        own = self.own[..., None].repeat(members[0], axis=2) if members else self.own
        if self.taps is not None:
            own = np.hstack([own, shared[count:][self.taps]])
        arguments = [q[self.on], v[self.on], np.full((n, *members), t), shared[None, :count].repeat(n, axis=0), own]
        if not members:
            return evaluate(function, *arguments)
        results = evaluate(function, *(np.concatenate(np.moveaxis(x, -1, 0)) for x in arguments))
        return np.moveaxis(results.reshape(*members, n, -1), 0, -1)

    def coordinates(self, size: int) -> Indices:
        """For each instance, the index of each of its coordinates in the flat q."""
        return (self.on[:, :, None] * size + np.arange(size)).reshape(len(self.on), -1)


@dataclass(frozen=True)
class Report:
    """A share of a saved array: each instance's results go to its row of `columns`.

    With `times`, a constraint, the result is a matrix that multiplies that constraint's multipliers.
    """

    traced: TracedTerm
    columns: Indices
    times: TracedTerm | None = None


@dataclass(frozen=True)
class Monitor:
    """A limit that a run can tell it has met. The terms see each step's position, after the updates, and no velocity.

    `describe` gives the warning, if one is due. It gets the largest value that each result has had, or zero if that
    is larger: an array for each term, with a row for each instance. `of_derivatives` does the same for a run that is
    differentiated. To keep something else, give a `fold` of what was kept, which is zero at first, and the new results.
    """

    terms: Sequence[TracedTerm]
    describe: Callable[[Sequence[Array]], str | None]
    of_derivatives: Callable[[Sequence[Array]], str | None] | None = None
    fold: Callable[[SX, SX], SX] = ca.fmax


@dataclass(frozen=True)
class DirectorModel:
    """The same mechanics in coordinates with a constant mass matrix, and the maps between the two.

    `there` turns each block's q and v into the director model's. `back` turns the director model's into q and v, given
    in place of its first own parameters a recent q, which settles what the director model's coordinates leave open.
    """

    model: Model
    there: TracedTerm
    back: TracedTerm


@dataclass(frozen=True)
class Dependence:
    """Numbers of a model, such as its masses, that were computed from the parameters with these `names`.

    `model` takes the model and all the parameters, and gives the one for their values. `formulas` takes symbols for
    the parameters, and gives by body its mass and its inertia, where they depend on those.
    """

    names: frozenset[str]
    model: Callable[[Model, Mapping[str, Array]], Model]
    formulas: Callable[[SX], Mapping[int, tuple[SX | None, SX | None]]]


@dataclass(frozen=True)
class MechanismRecord:
    """What a model knows of the mechanism that it was lowered from."""

    bodies: Sequence[str]
    #: Each joint's name, and its number of coordinates.
    joints: Mapping[str, int]
    gravity: Array
    #: For methods that lower them in their own way. They belong to a later layer, where `parts_of` reads them.
    parts: object
    #: Traces a function of the named bodies and joints, given what to call it.
    trace: Callable[[Callable[..., Any], Sequence[str], Sequence[str], str], TracedTerm]
    #: The forces of efforts in the joints, held in the discrete states from a given one on, and their number.
    actuators: Callable[[int], tuple[list[TracedTerm], int]]
    #: Makes the model in directors, unless this is that one.
    directors: Callable[[], DirectorModel] | None = None
    #: Whether it has rigid contact or motors, which are not among its terms: each method must see to them.
    rigid: bool = False
    #: The motors' terms, each with the numbers of its instances among the mechanism's elements.
    motors: Sequence[tuple[TracedTerm, Indices]] = ()
    #: Each compliant contact's number of pairs.
    contacts: Mapping[str, int] = field(default_factory=dict)
    #: What to do if its equations have no solution, where its bodies are to blame.
    advice: str = ""
    #: The bodies, joints and ground as JSON data, for a trajectory to keep.
    description: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model(Reusable, Memo):
    """Sums of terms over `blocks` blocks of `size` coordinates, with `shared` numbers as parameters.

    A symmetry's terms give one or more generators, each as long as the term's q.
    """

    #: The shape of q for a user: (size,) or (blocks, size), or flat.
    shape: tuple[int, ...]
    blocks: int
    size: int
    shared: int
    lagrangian: Sequence[TracedTerm]
    constraints: Sequence[TracedTerm]
    forces: Sequence[TracedTerm]
    symmetries: Mapping[str, Sequence[TracedTerm]]
    #: What the coordinate (block, index) is called.
    coordinate: Callable[[int, int], str]
    #: Discrete states are numbers that a run carries beside q and v, such as the turns that a hinge has made.
    #: Each step begins by setting those that an update taps to the update's result.
    discrete_states: int = 0
    updates: Sequence[TracedTerm] = ()
    #: By topic. They change nothing in a run.
    monitors: Mapping[str, Monitor] = field(default_factory=dict)
    #: Like updates, but executed once, on a problem's initial q, v and t. An update sees no velocity.
    initialisers: Sequence[TracedTerm] = ()
    #: Each is given a problem's parameters, as a column, and its t0, and raises a ModelError if they will not do.
    checks: Sequence[Callable[[Array, float], None]] = ()
    #: Whether discrete states switch the forces between steps, so that no solver may integrate past a step's end.
    switched: bool = False
    #: Constant values for `Metric.weight` and `Metric.regularisation`, if the model knows them.
    weights: tuple[Array, Array] | None = None
    #: More arrays to save with the states, by group and name.
    reports: Mapping[tuple[str, str], Sequence[Report]] = field(default_factory=dict)
    #: Discrete states to save at each saved time, likewise.
    readouts: Mapping[tuple[str, str], Indices] = field(default_factory=dict)
    #: For each column of the reported work, the name that it counts towards.
    work: Sequence[str] = ()
    mechanism: MechanismRecord | None = None
    dependence: Dependence | None = None
    #: The shape of each parameter, in the order in which they make up the `shared` numbers.
    parameters: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: Whether a scheme is to sum the discrete Lagrangian of its steps, as the modified energy needs.
    counts_action: bool = False
    #: Whether it was given by its Hamiltonian. The Lagrangian is then p·v - H(q, p), and `lagrangian` holds the terms
    #: of -H. A state is q and a *fibre* coordinate, which is then p, and otherwise v.
    hamiltonian: bool = False
    #: Whether its Lagrangian is linear in the velocity. A state is then q alone, from which v follows.
    degenerate: bool = False
    #: What a user calls each entry along the first axis of q, if anything.
    names: Sequence[str] = ()
    #: Terms A(q, t) v + b(q, t) that must vanish, from `as_velocity_constraint`. Their reaction is -Aᵀμ.
    velocity_constraints: Sequence[TracedTerm] = ()
    auxiliary: AuxiliaryStates = field(default_factory=AuxiliaryStates)
    #: For each auxiliary state, the term that gives its rate, and that always reads it.
    rates: Mapping[str, TracedTerm] = field(default_factory=dict)

    @property
    def all_constraints(self) -> list[TracedTerm]:
        """Those on positions and then those on velocities, which is the order of the multipliers."""
        return [*self.constraints, *self.velocity_constraints]

    @property
    def equations(self) -> list[TracedTerm]:
        """All the terms that the motion depends on."""
        return [*self.lagrangian, *self.all_constraints, *self.forces, *self.rates.values()]

    @property
    def reads_time(self) -> bool:
        """Whether L, a constraint or a force does."""
        return any(term.reads_time for term in (*self.lagrangian, *self.all_constraints, *self.forces))

    @property
    def forces_read_auxiliary(self) -> bool:
        return any(term.reads_auxiliary for term in self.forces)

    @property
    def rigid(self) -> bool:
        return bool(self.mechanism and self.mechanism.rigid)

    def at(self, parameters: Mapping[str, Array]) -> Model:
        """The model for those values of the parameters. Equal values give the same one, while it is in use."""
        assert self.dependence
        known: WeakValueDictionary[bytes, Model] = self.memo(Dependence, WeakValueDictionary)
        key = b"".join(parameters[name].tobytes() for name in sorted(self.dependence.names))
        with compiling():
            model = known.get(key) or known.setdefault(key, self.dependence.model(self, parameters))
            model._memo.setdefault(Model, self.original)
            return model

    @property
    def original(self) -> Model:
        """The model that `at` made this one from, or else this one. What does not depend on masses is kept there."""
        return cast(Model, self._memo.get(Model, self))

    def with_forces(self, forces: Sequence[tuple[TracedTerm, Sequence[str]]]) -> Model:
        """The model with more forces, and for each instance the name that its work counts towards."""
        terms = (*self.lagrangian, *self.all_constraints, *self.forces)
        first = sum(len(term.accounts) for term in terms if term.accounts is not None)
        added, names = [], list(self.work)
        for term, owners in forces:
            added.append(replace(term, accounts=first + np.arange(len(owners)), owners=np.array(owners)))
            first, names = first + len(owners), [*names, *owners]
        return replace(self, forces=[*self.forces, *added], work=names)

    def generators(self, symmetry: str) -> int:
        term = self.symmetries[symmetry][0]
        return term.width // (len(term.on[0]) * self.size)


def momentum(L: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.gradient(L, v)


def energy(L: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.dot(v, ca.gradient(L, v)) - L


def velocity(minus_H: SX, q: SX, p: SX, t: SX) -> SX:
    return -ca.gradient(minus_H, p)


def negative(f: SX, q: SX, v: SX, t: SX) -> SX:
    return -f


def at_rest(f: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.substitute(f, v, ca.SX.zeros(v.shape))


def mass_matrix(L: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.sparsify(ca.hessian(L, v)[0])


def jacobian(f: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.jacobian(f, q)


def velocity_jacobian(f: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.jacobian(f, v)


def rate(f: SX, q: SX, v: SX, t: SX) -> SX:
    """The time derivative of f along the motion, less the part that the acceleration adds."""
    return ca.jtimes(f, ca.vertcat(q, t), ca.vertcat(v, 1))


def pull_back(f: SX, x: SX, covector: SX) -> SX:
    """(∂f/∂x)ᵀ covector."""
    return ca.jtimes(f, x, ca.densify(covector), True)
