"""Tell when a method that does not keep velocity constraints exactly has let them slip."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Program
from ..._model.bound import BoundTerm
from ..._warnings import listed
from .rows import Bodies


def watch_slip(bodies: Bodies, terms: Sequence[BoundTerm], h: View, share: float, advice: str) -> Program:
    """Execute it once a step, with the bodies located. A row may slide by that share of the way that its bodies go.

    The way counts as at least a radian of turn, or a radius of gyration, so that jitter at rest is no slip.
    """
    layout, memory = bodies.layout, bodies.layout.memory
    assert layout.model.weights
    weight = layout.model.weights[0]
    program: list[Program] = []
    peaks: dict[BoundTerm, View] = {}
    for term in terms:
        slid, gone = (memory.field(len(term.on), term.value.numel()) for _ in range(2))
        peaks[term] = peak = memory.field(len(term.on))
        radii = memory.constant(np.sqrt(weight[:, -1] / weight[:, 0])[term.on]).x
        speed, least = ca.fabs(term.offset), ca.SX(0)
        for k in range(term.on.shape[1]):
            for part, reach in ((slice(7 * k, 7 * k + 3), radii[k]), (slice(7 * k + 3, 7 * k + 7), 0.5)):
                slope = ca.sqrt(ca.sum2(term.normals[:, part] ** 2))
                speed, least = speed + slope * ca.norm_2(term.v[part]), least + slope * reach
        sums = slid.x + ca.fabs(h.x * term.value), gone.x + ca.fabs(h.x) * speed
        new = *sums, ca.fmax(peak.x, ca.norm_inf(sums[0] / (sums[1] + least)))
        program += memory.assign({x: bodies.at(term, y) for x, y in zip((slid, gone, peak), new, strict=True)})
        layout.monitored += [slid, gone, peak]

    def describe(w: Array) -> str | None:
        found = sorted((-x, term.name(k)) for term, peak in peaks.items() for k, x in enumerate(peak.of(w).tolist()))
        if not (names := [name for x, name in found if -x > share]):
            return None
        return f"The slip in {listed(names)} grew to {-found[0][0]:.2g} of the motion. {advice}"

    if peaks:
        layout.monitors["slipping"] = describe
    return program
