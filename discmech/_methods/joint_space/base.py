"""What a variational scheme in joint coordinates needs between the tree and the bodies, whatever its step."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Copy, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.equations import Dynamics
from ..._errors import ModelError
from ..._model.jumps import may_jump
from ..._model.model import Model, TracedTerm
from ..._multibody.custom import Custom
from ..._multibody.joint_functions import MechanismTerm
from ..._multibody.jointspace.coordinates import JointCoordinates
from ..._multibody.jointspace.loads import JointTerm, in_joints
from ..._multibody.jointspace.recursions import Recursions
from ..._multibody.jointspace.regularisation import spanning_tree
from ..._multibody.jointspace.rows import Bodies
from ..._multibody.jointspace.scales import scales_of
from ..._multibody.jointspace.tree import Tree
from ..._multibody.jointspace.turns import watch_turns
from ..._multibody.parts import record_of
from ..roles import EVEN
from ..scheme import Scheme


def whole_turns_away(turns: SX, increment: SX, last: SX) -> SX:
    """Whether a root is false. Angles repeat, so a step that is too long has roots whole turns away from the motion.

    `turns` is the angle by which a unit of each entry turns its link, and `last` is the last step's increment.
    """
    return ca.norm_inf(turns * (increment - last)) > np.pi


def _counts_turns(update: TracedTerm, tree: Tree) -> bool:
    """Whether it is that of joints in the tree, whose discrete states `count_turns` keeps without the bodies."""
    joints = update.arguments if isinstance(update, MechanismTerm) else None
    return joints is not None and bool(joints.size and tree.holds[joints].all())


class InJoints(Scheme):
    """A subclass carries the tree's configuration, and gives it to `_follow` before it uses the other methods."""

    def __init__(self, model: Model, dynamics: Dynamics | None = None) -> None:
        super().__init__(model, dynamics)
        self._tree, self._shift = tree, shift = spanning_tree(model)
        self._scales = scales_of(tree, model)
        r = Recursions(tree, self.memory, record_of(model).gravity, shift)
        self._bodies = Bodies(r, self.layout, self.dynamics.q, self.dynamics.v, self.dynamics.t)
        self._coordinates = JointCoordinates(self._bodies)

    def _follow(self, x: View) -> Program:
        """Build `locate`, which places the links and the bodies at that configuration, and give it."""
        r, self._x = self._bodies.recursions, x
        #: Keeps each body's quaternion on the side where it started. A custom joint's own may change sign, so with
        #: one of those this is the last step's q. Otherwise it is a sign for each body.
        self._follows = any(isinstance(joint, Custom) for joint in self._tree.kinds)
        sides = self.layout.coordinates() if self._follows else self.memory.field(self.layout.model.blocks)
        self._sides = self.carry("sides", sides, EVEN)
        self._located: Program = [Copy(r.x, x), Copy(self.dynamics.t, self.t), self._locate()]
        self.locate = self._located
        return self._located

    def _locate(self) -> Program:
        r, q, assign = self._bodies.recursions, self.dynamics.q, self.memory.assign
        self._place: Program = [r.normalise(), r.place]
        if self._follows:
            return [self._place, r.locate(q, self._sides)]
        return [self._place, r.locate(q), assign({q: ca.vertcat(q.x[:3], self._sides.x * q.x[3:])})]

    def _read(self) -> Program:
        """Set the configuration, and the tree's velocities u, from the bodies' state in `dynamics`."""
        r, read = self._bodies.recursions, self._coordinates.read
        return [read("position", r.a), r.configure(r.a), self._enter(), read("velocity", r.u)]

    def _enter(self) -> Program:
        """Set the configuration from the tree's own x. The bodies are in `dynamics` too."""
        r, q, assign = self._bodies.recursions, self.dynamics.q, self.memory.assign
        sides: Program = Copy(self._sides, q)
        if not self._follows:
            found = self.layout.coordinates()
            sides = [self._place, r.locate(found), assign({self._sides: ca.sign(ca.dot(found.x[3:], q.x[3:]))})]
        return [Copy(self.dynamics.t, self.t), Copy(self._x, r.x), sides]

    def _update(self, on_bodies: Sequence[TracedTerm], last_velocity: Program) -> Program:
        """Bring the discrete states up to date and show the monitors the position, if possible without the bodies.

        The step evaluates the terms `on_bodies` through those. `last_velocity` sets the tree's u to the last step's.
        """
        tree, layout, r, assign = self._tree, self.layout, self._bodies.recursions, self.memory.assign
        if (
            self._follows
            or any(term.taps is not None and term.taps.size for term in on_bodies)
            or any(may_jump(term) for term in layout.model.lagrangian)
            or not all(_counts_turns(term, tree) for term in layout.model.updates)
            or not all(term.traced and in_joints(term.traced, tree) for term, _ in layout.peaks)
        ):
            q, watch = self.dynamics.q, watch_turns(self._bodies, self.h, on_bodies)
            move = [last_velocity, r.move, r.body_velocities(q, self.dynamics.v), watch]
            return [
                self._located,
                Copy(self._sides, q) if self._follows else [],
                layout.update(q),
                move if watch else [],
            ]
        program = []
        for original, peak in layout.peaks:
            assert original.traced
            joints = JointTerm(original.traced, tree, layout)
            x = self._x[joints.configuration].x
            value = joints.term.at(joints.term.value, joints.state(x, 0 * x)[0], None, self.t.x)
            program += assign({peak: ca.fmax(peak.x, value)})
        return program

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        lacking = (self._shift > 0) & ~self._scales.idle
        if lacking.any() and np.any(self.dynamics.is_singular(system.shared, q, v, t, constraints=False)):
            raise ModelError(
                f"A motion of {self._tree.label(int(lacking.argmax()))} has no inertia, as a thin rod's spin on a "
                "ball joint has none. A variational step in joint coordinates would couple it to the other motions. "
                "Give the body some inertia, take that freedom out of the joint, or use 'del' or 'galerkin4'."
            )
