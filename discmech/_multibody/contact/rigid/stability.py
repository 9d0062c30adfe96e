"""Tell when steps by impulses are too long: a link shakes from step to step, or the energy does not balance."""

from __future__ import annotations

from collections.abc import Iterable

import casadi as ca
import numpy as np

from ...._checks import Array, Indices
from ...._compile.ir.memory import View
from ...._compile.ir.program import Clear, Copy, Program
from ...._compile.tracing.symbol import SX
from ...._warnings import listed
from ...jointspace import spatial
from ...jointspace.rows import Bodies

#: A link shakes once its acceleration has reversed in this many recent steps. Each counts for `_FADING` of the next.
_REVERSALS, _FADING = 4.0, 0.8
#: Blows reverse it too, so in contact a reversal counts for this much. It then takes about 20 in a row.
_RATTLE = 0.81
#: A change of velocity counts if it moves a link by this share of its size in a step,
_VISIBLE = 1e-3
#: and is this share of the link's highest speed, or moves it by this larger share of its size.
_FAST, _FAR = 0.2, 0.05
#: Unfinished sweeps leave speeds of up to about this many steps of gravity.
_JITTER = 4.0
#: The share of the largest kinetic energy, or change of elastic energy, that may be unaccounted for.
_ERROR = 0.5
#: So may this share of the work that some forces have done and others have taken away, since errors add up with it.
_THROUGHPUT = 0.1


def _named(bodies: Bodies, links: Indices) -> str:
    tree = bodies.recursions.tree
    return listed([repr(tree.parts.bodies[k].name) for k in tree.body[links]])


def _heads(bodies: Bodies) -> Indices:
    """For each body, the one that stands for all that are joined to it."""
    parts = bodies.recursions.tree.parts
    heads = np.arange(len(parts.bodies))
    for body in parts.topology.order:
        above = parts.topology.above[body]
        heads[body] = body if above is None or above < 0 else heads[above]
    return heads


def _commanded(bodies: Bodies, h: View, jerk: SX) -> tuple[Program, SX]:
    """A program, and then whether a controller is the main cause of `jerk`, the second difference of a link's velocity.

    If it is the only cause, the change in its impulse does twice the kinetic energy of that difference as work on it.
    """
    r, layout = bodies.recursions, bodies.layout
    efforts = layout.model.readouts.get(("control", "efforts"), np.zeros(0))
    terms = [
        x for x in layout.forces if x.traced and x.traced.taps is not None and np.isin(x.traced.taps, efforts).any()
    ]
    if not terms:
        return [], ca.SX(0)
    assign, links = r.memory.assign, np.arange(len(r.tree.joint))
    now, before = (r.memory.like(r.velocities) for _ in range(2))
    excess = r.memory.field(len(r.tree.parts.bodies))
    joined, change = excess[_heads(bodies)[r.tree.body]], h.x * (now[links].x - before[links].x)
    return [
        [Copy(before, now), Clear(now), Clear(excess)],
        [assign(add={now[r.tree.link[x.on]]: bodies.wrenches(x.on, bodies.at(x, x.value))}) for x in terms],
        assign(add={joined: ca.dot(jerk, change - spatial.rigid(r.inertias[links].x) @ jerk / 2)}),
    ], joined.x > 0


def shaking(bodies: Bodies, h: View, touch: View | None, jumped: View, *, swept: bool) -> Program:
    """Execute it once the links have their new velocities.

    `touch` has the loads of the contacts, if there can be any. `swept` says whether the step has rows, and `jumped`
    whether an event changed the state before it.
    """
    r, layout = bodies.recursions, bodies.layout
    memory, links = r.memory, np.arange(len(r.tree.joint))
    assert layout.model.weights
    weights = np.zeros((len(links) + 1, 6))
    np.add.at(weights, r.tree.link[:-1], layout.model.weights[0][:, :6])
    weight = memory.constant(weights[:-1]).x
    last, change, fastest, score, peak = (memory.field(len(links), width) for width in (6, 6, 1, 1, 1))
    V = r.velocities[links].x
    new = V - last.x
    size, speed = ca.dot(new, weight * new), ca.fmax(fastest.x, ca.dot(V, weight * V))
    jitter = memory.constant(np.array([[swept * _JITTER**2 * (r.gravity @ r.gravity)]])).x * h.x**2 * weight[0]
    moves = h.x**2 * size / weight[5]
    plain = (size > jitter) * (moves > _VISIBLE**2) * ca.logic_or(size > _FAST**2 * speed, moves > _FAR**2)
    product = ca.dot(new, weight * change.x)
    reverses = product * ca.fabs(product) < -0.25 * size * ca.dot(change.x, weight * change.x)
    program, commanded = _commanded(bodies, h, new - change.x)
    reverses *= (1 - commanded) * (1 - jumped.x)
    if touch:
        heads, struck = _heads(bodies), memory.field(len(touch))  # joints pass a blow on
        program = [program, Clear(struck), memory.assign(add={struck[heads]: ca.norm_1(touch.x)})]
        reverses *= ca.if_else(struck[heads[r.tree.body]].x, _RATTLE, 1)
    total = _FADING * score.x + plain * reverses

    def describe(w: Array) -> str | None:
        order = np.argsort(-peak.of(w))
        if not len(worst := order[peak.of(w)[order] > _REVERSALS]):
            return None
        return (
            f"These bodies shook to and fro from step to step, so the step is unstable: {_named(bodies, worst)}. "
            "A spring, a compliant contact, a friction law or the tension in a chain is too stiff for it. Reduce h."
        )

    layout.monitors["shaking"] = describe
    return [program, memory.assign({last: V, change: new, fastest: speed, score: total, peak: ca.fmax(peak.x, total)})]


def energy_balance(bodies: Bodies, h: View, work: Iterable[View], steps: View, *, lossless: bool) -> Program:
    """Execute it at the start of a step, once the bodies are located. Clear `steps` where the state jumps.

    Contacts and limits can take energy away, so a loss counts only if the mechanism is `lossless`.
    """
    r, layout = bodies.recursions, bodies.layout
    memory, assign, links = r.memory, r.memory.assign, np.arange(len(r.tree.joint))
    kinetic, elastic, rest, gain, loss, exchanged = (memory.field() for _ in range(6))
    given, taken = memory.field(), memory.field()
    first, own = memory.field(1, 2), memory.field(len(links))
    inertia, V, gravity = r.inertias[links].x, r.velocities[links].x, memory.constant(r.gravity[None]).x
    T = ca.dot(V, spatial.rigid(inertia) @ V) / 2
    V_gravity = -ca.dot(gravity, inertia[0] * r.frames[links].x[:3] + inertia[1:4])
    now = ca.vertcat(kinetic.x + elastic.x + rest.x, elastic.x)
    start = ca.if_else(steps.x, first.x, now)
    error, stored = ca.vertsplit(now - start)
    error *= ca.fabs(error) > _THROUGHPUT * ca.fmin(given.x, taken.x)
    noise = 1e-9 * ca.fabs(start[0])
    jitter = r.tree.inertias[:, 0].sum() * (r.gravity @ r.gravity) * _JITTER**2 / 2

    def describe(w: Array) -> str | None:
        allowed = _ERROR * exchanged.of(w)[0] + jitter * h.of(w)[0] ** 2
        body = _named(bodies, own.of(w).argsort()[-1:])
        if gain.of(w)[0] > allowed:
            return (
                f"The run gained {gain.of(w)[0]:.3g} of energy that no force's work accounts for, and body {body} had "
                "the most. The step is too long for a spring, a compliant contact, a gyroscopic force or a fast turn. "
                "Reduce h."
            )
        if lossless and loss.of(w)[0] > allowed:
            return (
                f"The run lost {loss.of(w)[0]:.3g} of energy that no force's work accounts for, and body {body} had "
                "the most. 'sequential-impulse' damps what turns on a joint. Reduce h, or use 'del'."
            )
        return None

    layout.monitors["energy"] = describe
    peaks = {
        # Undoing an overlap lifts a body and gives it no speed, so only what has become kinetic energy counts.
        gain: ca.fmin(error - noise, kinetic.x),
        # A force's first step looks like a loss.
        loss: (steps.x > 10) * (-error - noise),
        exchanged: ca.fmax(kinetic.x, ca.fabs(stored)),
    }

    rotors: Program = assign(add={kinetic: r.armature.x * r.u.x**2 / 2}) if r.armature else []

    def count(field: View) -> Program:
        initial = memory.like(field)
        done = ca.if_else(steps.x, field.x - initial.x, 0)
        sums = {rest: -field.x, given: ca.fmax(done, 0), taken: ca.fmax(-done, 0)}
        return assign({initial: ca.if_else(steps.x, initial.x, field.x)}, add=sums)

    return [
        [Clear(field) for field in (kinetic, elastic, rest, given, taken)],
        assign({own: ca.fmax(own.x, T)}, add={kinetic: T, rest: V_gravity}),
        rotors,
        [assign(add={elastic: -bodies.at(term, term.value)}) for term in bodies.potentials],
        [count(field) for field in work],
        assign({first: start, steps: steps.x + 1} | {field: ca.fmax(field.x, x) for field, x in peaks.items()}),
    ]
