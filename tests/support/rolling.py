"""Rolling bodies by Newton's and Euler's laws in their own axes, with nothing of the package."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation


def cross(a, b):
    """NumPy's takes ten times as long."""
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def rolled(B, inertia, quaternion, spin, times, *, mass=1.0, offset=(0, 0, 0)):
    """The centre of mass, vertical spin and contact force of the ellipsoid with the squared semi-axes B.

    It starts above the origin of the floor z = 0. `spin`, and the `offset` of its centre, are in its own axes.
    """

    def motion(y):
        R, w = Rotation.from_quat(y[[3, 4, 5, 2]]).as_matrix(), y[6:]
        c, dc = R[2], cross(R[2], w)
        s = np.sqrt(c @ B @ c)
        r, dr = offset - B @ c / s, -B @ dc / s + B @ c * (c @ B @ dc) / s**3
        # The floor's force is m (r × dw/dt + rest).
        rest = cross(dr, w) + cross(w, cross(r, w)) + 9.81 * c
        about_contact = inertia + mass * (r @ r * np.eye(3) - np.outer(r, r))
        dw = np.linalg.solve(about_contact, mass * cross(r, rest) - cross(w, inertia @ w))
        de = np.hstack([-y[3:6] @ w, y[2] * w + cross(y[3:6], w)]) / 2
        return (
            np.hstack([(R @ cross(r, w))[:2], de, dw]),
            [*y[:2], -c @ r],
            c @ w,
            mass * R @ (cross(r, dw) + rest),
        )

    start = np.hstack([0, 0, quaternion, spin])
    found = solve_ivp(lambda t, y: motion(y)[0], (0, times[-1]), start, "DOP853", times, rtol=1e-12, atol=1e-12)
    return [np.array(x) for x in zip(*map(motion, found.y.T), strict=True)][1:]


def towed(problem, n, t_end):
    """The centres of the catalogue's trailers at that time, from Kane's equations in the first one's speed and turn."""

    def rates(headings, u):
        """Each centre's velocity and rate of turn. The axle is 1/4 behind it, and the hitches are 1/2 from it."""
        along = np.column_stack([np.cos(headings), np.sin(headings)])
        across, found = along @ [[0, 1], [-1, 0]], []
        speed, turn = u
        for k in range(n):
            if k:
                hitch = found[-1][:2] - found[-1][2] * across[k - 1] / 2
                speed, turn = hitch @ along[k], hitch @ across[k] / 0.75
            found.append(np.append(speed * along[k] + turn * across[k] / 4, turn))
        return np.ravel(found)

    def field(t, y):
        headings, u, masses = y[2:-2:3], y[-2:], np.tile([1, 1, 0.07], n)
        S = np.column_stack([rates(headings, unit) for unit in np.eye(2)])
        bias = rates(headings + 1e-30j * (S @ u)[2::3], u).imag / 1e-30
        return np.append(S @ u, np.linalg.solve(S.T * masses @ S, -S.T @ (masses * bias)))

    start = np.append(problem.q0.reshape(n, 7)[:, :3], [1.0, 1.0])
    return solve_ivp(field, (0, t_end), start, "DOP853", rtol=1e-12, atol=1e-12).y[:-2, -1].reshape(n, 3)[:, :2]
