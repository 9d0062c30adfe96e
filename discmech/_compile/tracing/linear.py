"""Linear systems of expressions, solved stably and without a branch.

Pivoting would make the intermediate results jump where the pivot changes, which spoils divided differences.
"""

from __future__ import annotations

from itertools import pairwise

import casadi as ca
from casadi import SX


def solve(A: SX, B: SX) -> SX:
    """X in A X = B. Each diagonal block of A's block triangular form is solved by itself."""
    A, X = ca.sparsify(A), ca.SX.zeros(B.shape)
    _, rows, columns, row_cuts, column_cuts, *_ = A.sparsity().btf()
    for (top, bottom), (left, right) in zip(pairwise(row_cuts), pairwise(column_cuts), strict=True):
        equations, unknowns = rows[top:bottom], columns[left:right]
        block, rest = A[equations, unknowns], ca.densify(B[equations, :] - A[equations, :] @ X)
        # CasADi's solve is Cramer's rule for small matrices, which is accurate only up to 2x2.
        X[unknowns, :] = (ca.solve if len(unknowns) <= 2 else _gram_schmidt)(block, rest)
    return X


def _gram_schmidt(A: SX, B: SX) -> SX:
    """Modified Gram-Schmidt on [A B], with equilibrated rows.

    Treating B as further columns makes it backward stable. Multiplying B by Qᵀ afterwards would square the
    condition number.
    """
    n = A.size1()
    W = ca.diag(1 / ca.sqrt(ca.sum2(A * A))) @ ca.densify(ca.horzcat(A, B))
    R = ca.SX.zeros(W.shape)
    for k in range(n):
        R[k, k + 1 :] = (W[:, k] / ca.sumsqr(W[:, k])).T @ W[:, k + 1 :]
        W[:, k + 1 :] -= W[:, k] @ R[k, k + 1 :]
    X = R[:, n:]
    for k in reversed(range(n - 1)):
        X[k, :] -= R[k, k + 1 : n] @ X[k + 1 :, :]
    return X
