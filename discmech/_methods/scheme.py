"""A scheme: one method on one model, as programs over one workspace. This is all that the driver sees."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import casadi as ca

from .._checks import Array, Indices
from .._compile.backend.executable import Executable
from .._compile.ir.failures import Failure, NotFinite
from .._compile.ir.memory import View, slots_of
from .._compile.ir.program import Copy, Program, Stop, not_finite
from .._compile.tracing.graph import is_finite, rounded
from .._compile.tracing.symbol import SX
from .._dynamics.bound_model import BoundModel
from .._dynamics.equations import Dynamics
from .._errors import ModelError
from .._model.bound import BoundTerm
from .._model.layout import Layout
from .._model.model import Memo, Model
from .roles import Restart, Role

#: Takes the step of size h from time t, or raises `Failure`.
PythonStep = Callable[[float, float], None]
#: The name under which they are carried, and so saved.
DISCRETE_STATES = "registers"


class StepControl(NamedTuple):
    """How a scheme varies its steps. The `program` follows each whole one, with its end in t, and sets the next h.

    `present` is carried. It holds the next step's index, time and size, and the length of the shortest step so far.
    """

    program: Program
    present: View


class TreeState(NamedTuple):
    """Of a scheme on a spanning tree without loops: the fields of the tree's configuration and of its velocities.

    `observe` leaves the state in them. `initialise` starts from them, once the bodies are in `dynamics` too.
    """

    x: View
    u: View
    initialise: Program


class Scheme:
    """A subclass builds `initialise`, `step` and `observe`.

    `initialise` sets the `carried` fields from t, h, and the position and velocity in `dynamics`, which it may spoil.

    `step` takes those fields from the time in `t` to t + h. If it stops, it leaves the state as it
    was. They are the whole state: a copy of them restarts the run bit for bit, once `prepare` has executed.

    `observe` puts the state's position, velocity and time into `dynamics`, and changes nothing carried.
    """

    #: Whether `observe` ends by projecting onto the hidden constraints with `dynamics`.
    consistent = False
    #: A cheaper program than `observe`, if there is one, that puts only the position and the time there.
    locate: Program | None = None
    #: A carried flag. While it is clear, a step keeps the last one's choices, as the substeps of a composition must.
    chooses: View | None = None
    #: Whether `validate` and `start` also take many members of an ensemble at once. The workspace, q, v and the
    #: system's `shared` then have a last axis for them.
    starts_many = False
    #: Whether the derivative of its programs is that of its step.
    differentiable = True
    #: Numbers that tell this method from another of the same name.
    settings: Sequence[float] = ()
    #: The sizes of the steps that one step is made of, as shares of h.
    substeps: Sequence[float] = (1.0,)
    #: Only a scheme whose steps vary has this. Its start chooses h, and its restart leaves a first step in `next_h`.
    control: StepControl | None = None
    #: With this, a flow's derivatives need not pass through the bodies' coordinates.
    tree_state: TreeState | None = None
    #: How many trial steps the last step took, if it takes steps of its own. That tells how soon to tune it.
    trials: View | None = None
    #: Whether a step is read off a solution that does not depend on it, so that any two in turn equal one.
    interpolates = False
    #: A step that is shorter than h divided by this goes out and back, where its rounding errors would be too large.
    finest = math.inf
    #: Gives an expression of a term where the last step ended, with that step's mean velocity, if the scheme keeps it.
    after_step: Callable[[BoundTerm, SX], SX] | None = None

    def __init__(self, model: Model, dynamics: Dynamics | None = None) -> None:
        """A scheme around another gives the `dynamics` that it reports in, and begins with nothing carried."""
        self.dynamics = dynamics or Dynamics(Layout(model))
        self.layout = self.dynamics.layout
        self.memory = self.layout.memory
        #: The equations in the coordinates that the method works in, which give the energy.
        self.native = self.dynamics
        self.t, self.h = self.layout.clock, self.memory.field()
        self.next_h, self._ratio = self.memory.field(), self.memory.field()
        #: Newton iterations spent in steps.
        self.iterations = self.memory.field()
        self.carried: dict[str, View] = {}
        self.roles: dict[str, Role] = {}
        self.prepare: list[Program] = [self.dynamics.prepare]
        self.initialise: Program = []
        self.step: Program = []
        self.observe: Program = []
        self.cache = Memo()
        #: More fields to save with the states, by group and name.
        self.readouts: dict[tuple[str, str], View] = {}
        self._remainders: dict[View, View] = {}
        #: The work that each instance of a term has done, and the field that `observe` leaves it in.
        self.work: dict[BoundTerm, View] = {}
        self.reported_work: dict[BoundTerm, View] = {}
        if dynamics is None:
            self._carry_for_the_model()

    def _carry_for_the_model(self) -> None:
        self.carry("redundant", self.dynamics.redundant, Role(restart=Restart.KEPT))
        if self.layout.model.discrete_states:
            self.carry(DISCRETE_STATES, self.layout.discrete_states, Role(restart=Restart.DISCRETE_STATES))
        for k, term in enumerate(self.layout.powers):
            work = self.carry(f"work_{k}", self.memory.field(len(term.on)), Role(restart=Restart.WORK))
            self.work[term] = self.reported_work[term] = work

    def adopt(self, inner: Scheme) -> None:
        """Take what holds of any scheme around the `inner` one."""
        self.native, self.iterations, self.reported_work = inner.native, inner.iterations, inner.reported_work
        self.starts_many, self.differentiable, self.settings = inner.starts_many, inner.differentiable, inner.settings
        self.finest, self.readouts = inner.finest, inner.readouts

    def carry(self, name: str, field: View, role: Role) -> View:
        """Make the field a part of the state. Saved runs know it by its name."""
        self.carried[name], self.roles[name] = field, role
        return field

    def carry_sum(self, name: str, role: Role, like: View | None = None) -> View:
        """A carried vector that grows by `accumulate`. By default it is like q."""
        total = self.carry(name, self.layout.coordinates() if like is None else self.memory.like(like), role)
        self._remainders[total] = self.carry(f"{name}_remainder", self.memory.like(total), role)
        return total

    def new_sum(self) -> View:
        """A vector like those of `carry_sum`, for a value that is not yet accepted."""
        total = self.layout.coordinates()
        self._remainders[total] = self.layout.coordinates()
        return total

    def accumulate(self, total: View, increment: SX, into: View | None = None) -> dict[View, SX]:
        """The assignments for total += increment, or into = total + increment, as a compensated sum."""
        target = total if into is None else into
        wanted = rounded(increment + self._remainders[total].x)
        new = rounded(total.x + wanted)
        return {target: new, self._remainders[target]: wanted - (new - total.x)}

    def copy_sum(self, target: View, source: View) -> dict[View, SX]:
        return {target: source.x, self._remainders[target]: self._remainders[source].x}

    def require_finite(self, total: View, suspects: Program, otherwise: str = "the state") -> Program:
        """Stop unless the number `total` is finite, and clear it. The failure names one of the `suspects`."""

        def explain(w: Array) -> Failure:
            return NotFinite(not_finite(suspects, w) or otherwise)

        flag = self.memory.field()
        return [self.memory.assign({flag: ca.logic_not(is_finite(total.x)), total: 0}), Stop(flag, explain)]

    def powers(self) -> tuple[Program, Indices, Indices]:
        """A program to execute after accelerating, the slots of the powers that it finds, and those of the work."""
        fields = {term: self.memory.like(work) for term, work in self.work.items()}
        program = [self.memory.assign({field: self.dynamics.power(term)}) for term, field in fields.items()]
        return program, slots_of(fields.values()), slots_of(self.work.values())

    def work_of_projection(self) -> Program:
        """For an `observe` to execute after it projects. That impulse is a constraint's last, and does work too."""
        program = []
        for term in filter(self.work.__contains__, self.layout.all_constraints):
            self.reported_work[term] = reported = self.memory.like(self.work[term])
            program += self.memory.assign({reported: self.work[term].x + self.dynamics.power(term)})
        return program

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        """Refuse or warn of what shows only with numbers. This is the last chance to add fields."""

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        """Set the carried fields from (blocks, size) arrays. The fields t and h are already set.

        For a Hamiltonian's model, v is the momentum. That holds in `validate` too.

        Here and there, the system gives only its values. The model is the layout's, which may be in directors.
        """
        self.dynamics.q.fill(w, q)
        self.dynamics.fibre.fill(w, v)
        self.cache.memo("initialise", lambda: Executable(self.initialise, unoptimised=True))(w)

    def restart(self, w: Array, observed: Array, system: BoundModel, q: Array, v: Array) -> None:
        """As `start`, in place of the state that was last observed on another workspace."""
        self.start(w, system, q, v)

    def python_step(self, w: Array, system: BoundModel) -> PythonStep | None:
        """What takes the place of `step` on this workspace, in a scheme that cannot be compiled."""
        return None

    def start_towards(self, w: Array, system: BoundModel, q1: Array) -> None:
        """Change the started state so that the first step ends at q1."""
        raise ModelError(
            "q1 starts only two-step schemes: 'del', 'rattle', 'shake', 'verlet', or a Variational without nodes."
        )

    def reverse(self, w: Array) -> None:
        """Reverse every velocity and momentum in the state."""
        for name, field in self.carried.items():
            if self.roles[name].odd:
                field.of(w)[:] *= -1

    def last_steps(self, remainder: float, h: float) -> list[float]:
        """The steps that cover what remains of a span after its whole steps."""
        shortest = h / self.finest
        return [remainder + shortest, -shortest] if remainder / h < 1 / self.finest else [remainder]

    @cached_property
    def resizing(self) -> Program:
        """Changes the size of the next step from h to `next_h`, and the carried fields as their roles say."""
        assign, ratio = self.memory.assign, self._ratio
        program: list[Program] = [assign({ratio: self.next_h.x / self.h.x}), Copy(self.h, self.next_h)]
        for name, role in self.roles.items():
            if role.h_power or role.equal_steps:
                # One number at a time, so that all models share these few kernels.
                each = self.carried[name].entries()
                factor = ratio.x == 1 if role.equal_steps else math.prod([ratio.x] * role.h_power)
                program.append(assign({each: each.x * factor}))
        return program

    @property
    def resizer(self) -> Executable:
        return self.cache.memo("resizing", lambda: Executable(self.resizing, unoptimised=True))

    def resize(self, w: Array, h: float) -> None:
        """Change the size of the next step."""
        self.next_h.of(w)[:] = h
        self.resizer(w)
