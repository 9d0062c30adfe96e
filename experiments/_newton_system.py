"""The linear system of a `del` step, taken out of the solver so that other solvers can be given it too.

This is the one place where an experiment reaches past the public interface. The tests use it as well.
"""

import time

import numpy as np
from scipy import sparse

import discmech as dm
from discmech._compile.backend import loops
from discmech._compile.backend.executable import Executable
from discmech._run.starting import begin


class NewtonSystem:
    """`matrix` and `vector` as they stand after some steps, with the coordinates first and then the multipliers."""

    def __init__(self, problem, h, steps):
        motion, _ = begin(problem, dm.methods.get("del"), h, problem.t0 + steps * h, None, states=False)
        motion.advance(steps, steps + 1)
        self._scheme, self._w = motion.scheme, motion.w
        self.iterations = motion.scheme.iterations.of(self._w)[0] / steps
        self._newton = motion.scheme.newton
        self._jacobian = jacobian = self._newton.jacobian
        Executable([jacobian.assemble, self._newton.residual], unoptimised=True)(self._w)
        self.vector = jacobian.all_residuals.of(self._w).copy()

        first = np.cumsum([0, *jacobian.sizes])
        triples = []
        for i, j in jacobian.patterns:
            rows, columns = np.mgrid[first[i] : first[i + 1], first[j] : first[j + 1]].reshape(2, -1)
            start = jacobian.plan.offsets[i, j]
            triples.append(np.stack([self._w[start : start + len(rows)], rows, columns]))
        values, rows, columns = np.hstack(triples)
        self.matrix = sparse.csc_array((values, (rows.astype(np.int32), columns.astype(np.int32))))
        self.matrix.eliminate_zeros()
        #: How many tiles the factors take, and how many the matrix has with its whole diagonal.
        self.stored_tiles = len(jacobian.plan.offsets)
        self.tiles = len(jacobian.sizes) + sum(i != j for i, j in jacobian.patterns)

    def solve(self, vector):
        """By the tree solver."""
        self._jacobian.all_residuals.of(self._w)[:] = vector
        Executable([self._jacobian.factor, self._jacobian.plan.substitute], unoptimised=True)(self._w)
        return self._jacobian.all_residuals.of(self._w).copy()

    def seconds(self, repeats):
        """What a whole step takes, and the tree solver's factorisation and substitution alone."""
        jacobian, residual = self._jacobian, self._newton.residual
        factor = self._time(jacobian.factor, repeats) - self._time(jacobian.assemble, repeats)
        Executable(jacobian.factor)(self._w)
        substitute = self._time([residual, jacobian.substitute], repeats) - self._time(residual, repeats)
        return self._time(self._scheme.step, repeats), factor, substitute

    def _time(self, program, repeats):
        executable, best = Executable(program), np.inf
        clock, nothing = self._scheme.t.start, np.zeros(0, dtype=np.int64)
        for _ in range(7):
            w = self._w.copy()
            grid, steps = (w[clock], w[self._scheme.h.start]), (0, repeats, repeats + 1)
            started = time.perf_counter()
            loops.march(executable.code, executable.code, w, clock, grid, steps, nothing, np.zeros((1, 1)))
            best = min(best, time.perf_counter() - started)
        return best / repeats
