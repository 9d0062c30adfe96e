"""Nonsmooth time-stepping by sequential impulses, on free bodies and on trees (Stępień 2013, chapters 7 and 8).

A step predicts the velocities that the forces give, corrects them by sweeps of impulses along the constraint rows,
and moves the bodies with the result.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ... import _checks
from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError, unknown
from ..._model.model import Model
from ..._multibody.contact.rigid import sweeps
from ..._multibody.contact.rigid.contact_rows import ContactRows
from ..._multibody.contact.rigid.damping import Damping
from ..._multibody.contact.rigid.detection import Detection
from ..._multibody.contact.rigid.exact_friction import without_friction
from ..._multibody.contact.rigid.floating import recentred
from ..._multibody.contact.rigid.joint_rows import JointRows
from ..._multibody.contact.rigid.passing import through_each_other, through_the_ground
from ..._multibody.contact.rigid.prediction import Prediction
from ..._multibody.contact.rigid.solids import Solids, solids_of
from ..._multibody.contact.rigid.stability import energy_balance, shaking
from ..._multibody.contact.rigid.violations import joint_violations, overlaps
from ..._multibody.jointspace import spatial
from ..._multibody.jointspace.regularisation import regularisation
from ..._multibody.jointspace.tree import LINK, Tree
from ..._multibody.parts import parts_of
from ..._problem.triggers import Trigger
from ..joint_space.tree_scheme import TreeScheme
from ..method import Method
from ..roles import EVEN, ODD
from ..scheme import Scheme

_SWEEP_LIMIT = 10**6


class SequentialImpulse(Method):
    """Rigid contact with friction, joint limits and motors, by a fixed number of `sweeps` in each step.

    The joints named in `reduced`, by default all, are kept exactly in joint coordinates, and the others by impulses.
    Each step undoes the share `correction` of any overlap or gap in a joint, and with `warm_start` begins from the last
    step's impulses. Without `repair_bodies`, a free body's velocity is stepped in its own axes, and grows as it spins.
    Without `repair_trees`, a tree takes plain semi-implicit Euler steps, which can blow up. `name` is what runs and
    studies call the method.

    A run warns in these cases, where a half-width is half the thickness of the thinner of two shapes:

    - A joint starts outside its limits by more than 0.01 rad, or 1% of a slider's range.
    - Shapes start with an overlap of more than a quarter of a half-width.
    - On average over about 30 steps, shapes sink by a tenth of a half-width plus a step's travel. Or, on that average,
      joints open or pass their limits by a tenth of the bodies' size, or by 0.1 rad.
    - The sweeps leave a damper with half its damping.
    - A body's acceleration reverses in about eight steps in a row, or 20 in contact, unless a controller commands that.
    - The run gains half its largest kinetic or elastic energy, and that is also a tenth of the work that drives pass on
      to dampers. A mechanism with motors is not checked.
    - It loses as much. A mechanism with solid shapes, limits or driven joints is not checked.
    - A thin body's long axis has passed through another body. At 2 rad a step, some passes are missed.
    """

    _exempt = frozenset({"turns", "limits", "chatter"})
    _composable = False
    _nonholonomic = True

    def __init__(
        self,
        *,
        sweeps: int = 20,
        reduced: bool | Sequence[str] = True,
        correction: float = 0.2,
        warm_start: bool = True,
        repair_bodies: bool = True,
        repair_trees: bool = True,
        name: str = "sequential-impulse",
    ) -> None:
        super().__init__(name, 1, ())
        self._sweeps, self._correction = _checks.count("sweeps", sweeps), _checks.number("correction", correction)
        if self._sweeps > _SWEEP_LIMIT:
            raise ModelError(f"sweeps must be at most {_SWEEP_LIMIT:,}, but it is {sweeps}.")
        if not 0 <= self._correction <= 1:
            raise ModelError(f"correction is a share from 0 to 1, but it is {correction}.")
        self._reduced = reduced if isinstance(reduced, bool) else _checks.items("reduced", reduced, str, "joint names")
        self._switches = bool(warm_start), bool(repair_bodies), bool(repair_trees)

    def _triggers(self, model: Model) -> Sequence[Trigger]:
        return ()

    def _build(self, model: Model) -> Scheme:
        if not model.mechanism:
            raise ModelError(f"{self.name!r} needs a dm.Mechanism, but this is a System.")
        known = parts_of(model).joint_names
        names = (known if self._reduced else ()) if isinstance(self._reduced, bool) else self._reduced
        for name in set(names) - known.keys():
            raise unknown("joint", name, known)
        tree = Tree(parts_of(model), {known[name] for name in names}, body_axes=not self._switches[1])
        return ImpulseScheme(without_friction(model), tree, self._sweeps, self._correction, *self._switches)


def _halfway(q: SX, step: SX) -> SX:
    """Some bodies' coordinates halfway through a step, with unit quaternions."""
    return ca.vertcat(*(ca.vertcat(x[:3], x[3:] / ca.norm_2(x[3:])) for x in ca.vertsplit(q + step / 2, 7)))


class ImpulseScheme(TreeScheme):
    def __init__(
        self,
        model: Model,
        tree: Tree,
        count: int,
        correction: float,
        warm: bool,
        repair_bodies: bool,
        repair_trees: bool,
    ) -> None:
        extra = regularisation(tree, model)
        super().__init__(model, tree, extra)
        r, memory, assign, h = self.recursions, self.memory, self.memory.assign, self.h.x
        # A short last step must not undo as much as a whole one, so this is a rate.
        self._correction, self._recovery = correction, self.carry("recovery", memory.field(), EVEN)
        damping = Damping(self.bodies, self.h, self.loads)
        prediction = Prediction(self.bodies, self.h, damping, bodies=repair_bodies, trees=repair_trees)
        self.carry("v_links", prediction.kept, ODD)
        if prediction.rotors:
            self.carry("p_rotors", prediction.rotors, ODD)

        solids = solids_of(model)
        detection = Detection(solids, r, self.h) if solids else None
        joints = JointRows(
            self.bodies, damping, self.h, self._recovery, room=3 * detection.capacity if detection else 0
        )
        self.settings = [count, correction, warm, repair_bodies, repair_trees, *tree.holds, *joints.settings]
        table, carried = joints.table, {"impulses": joints.forces}
        # What contacts, and what limits and motors, put on each body. The reactions that are reported depend on both.
        touch, drive = (memory.field(model.blocks, 6) for _ in range(2))
        self._one_way = bool(solids) or joints.driving < joints.end
        travel = memory.like(r.u)
        watch_before, watch_contacts, watch_after = self._watch(damping, joints, detection, touch)
        solve: list[Program] = [joints.evaluate, table.sweep(count, travel, corrects=correction > 0), joints.remember]
        after = self._report(table, joints.driving, joints.end, drive) if joints.driving < joints.end else []
        if solids and detection:
            solids.require_inertia(np.isin(tree.link, tree.freedoms[extra > 0, LINK]))
            earlier, settings = memory.like(r.velocities), memory.field(1, 2)
            contacts = ContactRows(solids, detection, r, table, earlier, settings)
            carried["contacts"] = contacts.past
            before: list[Program] = [assign({settings: ca.vertcat(h, self._recovery.x)})]
            before += [prediction.unforced(earlier)] if solids.elastic else []
            solve = [before, r.move, detection.program, watch_contacts, contacts.add, solve, contacts.remember]
            after = [after, self._report(table, joints.end, -1, touch)]
            self.readouts["contacts", "rigid"] = touch
        for name, field in carried.items() if warm else ():
            self.carry(name, field, EVEN)
        if warm and joints.motors:  # only what is carried is known where a run resumes
            self.readouts["constraints", "motors"] = joints.forces[joints.motors]
        load, q = self.carry("touch", touch, EVEN).x + self.carry("drive", drive, EVEN).x, self.dynamics.q.x
        self.dynamics.loads = assign(add={self.dynamics.b: ca.vertcat(load[:3], 2 * spatial.product(load[3:], q[3:]))})

        self.step = [
            [self.enter, r.place, r.move, self.find_bodies, self.remember, r.mass_matrix],
            [watch_before, damping.linearise, r.factor, prediction.predict],
            [[] if warm else [Clear(field) for field in carried.values()], solve],
            [self.moved(self.x, travel), self.require_sound(), after],
            [prediction.keep(self.x), self._add_work(damping, joints), watch_after],
            recentred(r, table, self.h, travel, damping.added, prediction.repaired),
            [Copy(self.x, r.x), Copy(self.u, r.u)],
        ]
        self._keep = Executable([self.enter, r.place, prediction.keep(self.x)])

    def _watch(
        self, damping: Damping, joints: JointRows, detection: Detection | None, touch: View
    ) -> tuple[Program, Program, Program]:
        """The monitors' programs, for before a step's prediction, for when its contacts are found, and for its end."""
        bodies, memory, model = self.bodies, self.memory, self.layout.model
        solids = model.memo(Solids, lambda: Solids(parts_of(model)))
        first = memory.size
        self._balanced, self._jumped, spurious = (memory.field() for _ in range(3))
        before = [joint_violations(bodies, joints, self.h), through_the_ground(bodies, solids, self._jumped)]
        if not parts_of(model).motors:  # whose work is not counted
            lossless = not self._one_way and not any(term in self.layout.all_constraints for term in self.work)
            work = [*self.work.values(), spurious]
            before.append(energy_balance(bodies, self.h, work, self._balanced, lossless=lossless))
        after = [
            damping.watch(joints.table, spurious),
            shaking(
                bodies, self.h, touch if detection else None, self._jumped, swept=bool(detection) or joints.end > 0
            ),
            Clear(self._jumped),
        ]
        contacts: Program = []
        if detection:
            contacts = [
                overlaps(bodies, solids, detection),
                through_each_other(bodies, solids, detection, self._jumped),
            ]
        self.layout.monitored.append(memory.span(first, memory.size - first))  # all their fields
        return before, contacts, after

    def _add_work(self, damping: Damping, joints: JointRows) -> Program:
        """Add the step's work. An impulse works at the mean of the velocities before and after it."""
        layout, assign, h, after = self.layout, self.memory.assign, self.h.x, self.layout.coordinates()
        program: list[Program] = [self.recursions.body_velocities(self.dynamics.q, after)] if self.work else []
        for term, work in self.work.items():
            power = self.bodies.at(term, layout.powers[term])
            if term in layout.all_constraints:
                power = -ca.dot(power, joints.force_of(term))
            elif term.traced in joints.frictions:
                slip = joints.frictions[term.traced]
                speeds = ca.substitute(slip.value, slip.v, (slip.v + after[term.on].x) / 2)
                power = ca.dot(self.bodies.at(slip, speeds), joints.force_of(slip))
            elif term in layout.lagrangian:  # a difference, since a potential may jump
                middle = _halfway(self.dynamics.q[term.on].x, h * after[term.on].x)
                earlier, later = (term.at(term.value, middle, None, self.t.x + dt) for dt in (0, h))
                power = (earlier - later) / h
            else:
                power = self.bodies.at(term, ca.dot(term.value, term.v + after[term.on].x) / 2)
            program += [assign(add={work: h * power}), damping.add_work(term, work, joints.table)]
        return program

    def _report(self, table: sweeps.Table, first: int, last: int, loads: View) -> Program:
        """The mean force on each body in the step, and the torque about its centre of mass, from those rows."""
        r = self.recursions
        arm = self.dynamics.q.x[:3] - r.frames[r.tree.link[:-1]].x[:3]
        return [
            table.total(first, last, loads),
            self.memory.assign({loads: spatial.shift(-arm).T @ loads.x / self.h.x}),
        ]

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        if self.h.of(w)[0] < 0 and self._one_way:
            raise ModelError("Contacts, limits, friction and motors cannot run backwards in time.")
        super().start(w, system, q, v)
        self._recovery.of(w)[:] = self._correction / self.h.of(w)
        self._keep(w)

    def restart(self, w: Array, observed: Array, system: BoundModel, q: Array, v: Array) -> None:
        super().restart(w, observed, system, q, v)
        self._balanced.of(observed)[:] = 0  # the run goes on there, with whatever energy an event has given
        for field, x in ((self.dynamics.q, q), (self.dynamics.v, v)):
            if not np.array_equal(field.of(observed), x.reshape(field.of(observed).shape)):
                self._jumped.of(observed)[:] = 1
