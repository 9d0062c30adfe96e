"""Plain dense integrators for L = ½ vᵀMv - V(q), which share no code with discmech."""

import numpy as np


def newton(f, x):
    """Newton's method with complex-step derivatives, far past convergence."""
    for count in range(8):
        # Each correction doubles the digits, so the last ones can do with an old Jacobian.
        if count < 3:
            jacobian = derivative(f, x)
        x = x - np.linalg.solve(jacobian, f(x))
    return x


def derivative(f, x):
    return np.array([np.imag(f(x + 1e-30j * e)) / 1e-30 for e in np.eye(len(x))]).T


def midpoint_del(M, dV, g, G, F, q0, q1, h, steps):
    """The two-step form (Wendlandt 1997, eqs. 2.30 and 5.4)."""
    n, q = len(q0), [q0, q1]

    def load(a, b):
        return F((a + b) / 2, (b - a) / h) - dV((a + b) / 2)

    def equations(x):
        balance = M @ (x[:n] - 2 * q[-1] + q[-2]) - h**2 / 2 * (load(q[-1], x[:n]) + load(q[-2], q[-1]))
        return np.concatenate([balance + G(q[-1]).T @ x[n:], g(x[:n])])

    for _ in range(steps - 1):
        q.append(newton(equations, np.concatenate([2 * q[-1] - q[-2], 0 * g(q0)]))[:n])
    return np.array(q)


def rattle(M, dV, g, G, q0, p0, h, steps):
    """Wendlandt (1997), eqs. 2.33 to 2.37."""
    W, q, p = np.linalg.inv(M), [q0], [p0]

    def half(impulse):
        return p[-1] - h / 2 * dV(q[-1]) - G(q[-1]).T @ impulse

    for _ in range(steps):
        middle = half(newton(lambda impulse: g(q[-1] + h * W @ half(impulse)), 0 * g(q0)))
        q.append(q[-1] + h * W @ middle)
        free, normal = middle - h / 2 * dV(q[-1]), G(q[-1])
        p.append(free - normal.T @ np.linalg.solve(normal @ W @ normal.T, normal @ W @ free))
    return np.array(q), np.array(p)
