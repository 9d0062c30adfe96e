"""What the explicit and the impulse schemes share: a state of joint positions and velocities."""

from __future__ import annotations

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import View
from ..._compile.ir.program import Copy, Program
from ..._dynamics.bound_model import BoundModel
from ..._model.model import Model
from ..._multibody.jointspace.recursions import Recursions
from ..._multibody.jointspace.rows import Bodies
from ..._multibody.jointspace.tree import Tree
from ..._multibody.jointspace.turns import count_turns, watch_turns
from ..._multibody.parts import record_of
from ..roles import EVEN, ODD
from ..scheme import Scheme


class TreeScheme(Scheme):
    """Carries a tree's configuration x and velocities u, and reports the bodies' coordinates."""

    differentiable = False

    def __init__(self, model: Model, tree: Tree, regularisation: Array) -> None:
        super().__init__(model)
        memory, dynamics = self.memory, self.dynamics
        self.recursions = r = Recursions(tree, memory, record_of(model).gravity, regularisation)
        self.bodies = Bodies(r, self.layout, dynamics.q, dynamics.v, dynamics.t)
        self.x, self.u = self.carry("x", memory.like(r.x), EVEN), self.carry("v", memory.like(r.u), ODD)
        # Following the quaternions through every step keeps each on the side where it started.
        self._recent = self.carry("recent", self.layout.coordinates(), EVEN)
        locate: Program = [r.locate(dynamics.q, self._recent), r.body_velocities(dynamics.q, dynamics.v)]
        self.find_bodies: Program = [locate, count_turns(tree, self.layout, r.x)]
        self.enter: Program = [Copy(r.x, self.x), Copy(r.u, self.u), Copy(dynamics.t, self.t)]
        self.observe = [self.enter, r.place, r.move, self.find_bodies, dynamics.update]
        watch = watch_turns(self.bodies, self.h)
        #: What begins a step, once the bodies are located.
        self.remember: Program = [Copy(self._recent, dynamics.q), self.layout.update(dynamics.q), watch]
        self.loads = self.bodies.load()
        self._configure = Executable([r.configure(r.a), Copy(self.x, r.x)])

    def moved(self, x: View, step: View) -> Program:
        """Set the tree's configuration to where the constant velocities `step` take x in the time h."""
        r = self.recursions
        return r.each(
            lambda g: self.memory.assign(
                {r.x[g.configuration]: g.mobilizer.moved(x[g.configuration].x, self.h.x * step[g.freedoms].x)}
            )
        )

    def require_sound(self) -> Program:
        """Stop unless the tree's x and u are finite."""
        r, assign, total = self.recursions, self.memory.assign, self.memory.field()
        check = self.require_finite(total, self.loads)
        # Fourth powers overflow while the energy is still finite, so the last state that passes can be reported.
        sums = [assign(add={total: field.x**4}) for field in (r.x, r.u)]
        return [sums, check]

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        r = self.recursions
        r.a.of(w)[:], self.u.of(w)[:] = r.tree.state(system, q, v, self.t.of(w)[0])
        self._recent.of(w)[:] = q.ravel()
        self._configure(w)
