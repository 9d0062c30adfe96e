"""Optimal control: a cart-pole that swings up and is then held by LQR, and the convergence of the least cost."""

import casadi as ca
import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, FOLDER, GREEN, GREY, ORANGE, save, slope_guide
from scipy.integrate import quad, solve_bvp
from scipy.linalg import solve_discrete_are

import discmech as dm

G, UPRIGHT, PUSH = 9.81, np.array([1, np.pi, 0, 0]), 3.5


def cart_pole():
    """A cart of 1 kg carries 0.3 kg at 0.5 m. From t = PUSH, that mass is pushed with 1 N for 0.1 s."""
    pole = [dm.shapes.Sphere(0.05), dm.shapes.Capsule(0.012, 0.5, position=[0, 0, 0.25])]
    return dm.Mechanism(
        [
            dm.Body("cart", 1.0, shapes=[dm.shapes.Box([0.3, 0.12, 0.12])]),
            dm.Body("pole", 0.3, position=[0, -0.08, -0.5], shapes=pole),
        ],
        [
            dm.joints.Prismatic("ground", "cart", at=[0, 0, 0], axis=[1, 0, 0], name="cart"),
            dm.joints.Revolute("cart", "pole", at=[0, -0.08, 0], axis=[0, -1, 0], name="pole"),
        ],
        forces=[dm.forces.Wrench("pole", force=lambda t: [np.where(abs(t - PUSH - 0.05) < 0.05, 1.0, 0.0), 0, 0])],
    )


def four_bar():
    """Two rods of 1 kg and 1 m hang from hinges 1 m apart, and a third joins their ends."""
    rods = {"left": ([0, 0, -0.5], 2), "right": ([1, 0, -0.5], 2), "coupler": ([0.5, 0, -1], 0)}
    hinges = [
        ("ground", "left", 0, 0),
        ("left", "coupler", 0, -1),
        ("coupler", "right", 1, -1),
        ("ground", "right", 1, 0),
    ]
    return dm.Mechanism(
        [dm.Body(name, 1.0, (1 - np.eye(3)[axis]) / 12, centre) for name, (centre, axis) in rods.items()],
        [dm.joints.Revolute(a, b, at=[x, 0, z], axis=[0, 1, 0]) for a, b, x, z in hinges],
    )


def swing_up():
    mechanism, h = cart_pole(), 0.01
    limits = {"efforts": 10, "positions": {"cart": (-0.3, 1.1)}}
    best = dm.optimal_control(
        mechanism.problem(t_end=2), "joint-del", h=h, target=UPRIGHT[:2], actuated="cart", limits=limits
    )

    _, J = dm.flow(mechanism.problem(t_end=h), "joint-del", h=h, period=h).jacobian(x0=UPRIGHT)
    A, B, R = J["x0"][-1], J["efforts"][-1, :, 0, :1], np.array([[0.1]])
    P = solve_discrete_are(A, B, np.diag([10, 10, 1, 1]), R)
    gain = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)[0]

    def law(state):
        if state.t < 2 - h / 2:
            return best.controller.law(state)
        return {"cart": gain @ (UPRIGHT - np.hstack([state.joint_positions, state.joint_velocities]))}

    held, dropped = (
        dm.integrate(mechanism.problem(t_end=end, controller=controller), "joint-del", h=h)
        for end, controller in ((7, dm.Controller(law, period=h)), (4.3, best.controller))
    )
    errors = np.abs(np.hstack(mechanism.joint_space().state(held)) - UPRIGHT).max(axis=1)
    print(f"swing-up: cost {best.cost:.4f} in {best.iterations} iterations, and {errors[200]:.1e} from the target")
    print(f"LQR: the push leaves an error of up to {errors[200:].max():.2f}, and {errors[-1]:.1e} at the end")

    figure, (cart, pole, force) = plt.subplots(3, 1, figsize=(7.0, 5.6), sharex=True)
    for ax, name, label in ((cart, "cart", "cart (m)"), (pole, "pole", "pole (rad)")):
        ax.plot(dropped.t[200:], dropped.joint(name).position[200:], color=ORANGE, ls="--", label="without feedback")
        ax.plot(held.t[:201], held.joint(name).position[:201], color=BLUE, label="optimal swing-up")
        ax.plot(held.t[200:], held.joint(name).position[200:], color=GREEN, label="LQR")
        ax.set(ylabel=label)
    for part, colour in ((slice(201), BLUE), (slice(200, None), GREEN)):
        force.plot(held.t[part], held.control.efforts[part, 0], color=colour, drawstyle="steps-post")
    for ax, bounds in ((cart, limits["positions"]["cart"]), (force, (-10, 10))):
        ax.hlines(bounds, 0, 2, color=GREY, linestyle=":", linewidth=1, label="limits")
    for ax in (cart, pole, force):
        ax.axvspan(PUSH, PUSH + 0.1, color="#e0e0e0", linewidth=0, label="push")
    pole.set(yticks=[-np.pi / 2, 0, np.pi / 2, np.pi], yticklabels=["−π/2", "0", "π/2", "π"], ylim=(-2, 3.7))
    force.set(xlabel="$t$ (s)", ylabel="force on the cart (N)", xlim=(0, 7))
    handles = dict(zip(*cart.get_legend_handles_labels()[::-1], strict=True))
    order = ["optimal swing-up", "limits", "LQR", "push", "without feedback"]
    figure.legend([handles[name] for name in order], order, loc="outside upper center", ncols=5)
    save(figure, "cart-pole")
    held.animate(FOLDER / "cart-pole.gif", seconds=7, trail=1.0, view=[0.1, -1, 0.15])


def pontryagin(L, span, end, guess):
    """The least ∫u² dt from rest at zero to rest at `end`, and u(t), for a force on the first coordinate.

    It solves the continuous problem's boundary value problem, from the motion `guess(t)` and no costate.
    """
    n = len(end)
    q, v, costate, u = ca.SX.sym("q", n), ca.SX.sym("v", n), ca.SX.sym("costate", 2 * n), ca.SX.sym("u")
    p = ca.gradient(L(q, v, ca.cos), v)
    a = ca.solve(ca.jacobian(p, v), ca.gradient(L(q, v, ca.cos), q) - ca.jtimes(p, q, v) + u * ca.DM.eye(n)[:, 0])
    H, y = u**2 + ca.dot(costate, ca.vertcat(v, a)), ca.vertcat(q, v, costate)
    least = -ca.substitute(ca.gradient(H, u), u, 0) / 2
    rates = ca.Function("rates", [y], [ca.substitute(ca.vertcat(v, a, -ca.gradient(H, ca.vertcat(q, v))), u, least)])
    effort, t = ca.Function("effort", [y], [least]), np.linspace(0, span, 201)
    found = solve_bvp(
        lambda t, y: rates(y).full(),
        lambda a, b: np.hstack([a[: 2 * n], b[:n] - end, b[n : 2 * n]]),
        t,
        np.vstack([guess(t), np.gradient(guess(t), t, axis=1), np.zeros((2 * n, len(t)))]),
        tol=1e-8,
        max_nodes=10**5,
    )
    assert found.success
    return quad(lambda t: float(effort(found.sol(t))) ** 2, 0, span)[0], lambda t: effort(found.sol(t)).full().ravel()


def convergence():
    def of_cart_pole(q, v, cos=np.cos):
        return 0.65 * v[0] ** 2 + 0.15 * v[0] * v[1] * cos(q[1]) + 0.0375 * v[1] ** 2 + 0.15 * G * cos(q[1])

    def of_four_bar(q, v, cos=np.cos):
        return 5 / 6 * v[0] ** 2 + 2 * G * cos(q[0])

    cart = {"problem": dm.Problem(dm.System(2, of_cart_pole), q0=[0, 0], t_end=2), "target": UPRIGHT[:2], "actuated": 0}
    loop = {"problem": four_bar().problem(t_end=1), "target": {"ground-left": 1}, "actuated": "ground-left"}
    rough = dm.optimal_control(h=0.01, **cart)
    least, effort = pontryagin(of_cart_pole, 2, UPRIGHT[:2], lambda t: rough.positions.T)
    cases = [
        ("cart-pole", cart, least, BLUE),
        ("four-bar", loop, pontryagin(of_four_bar, 1, [1], lambda t: t[None])[0], ORANGE),
    ]

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.0, 3.6))
    counts = np.array([50, 100, 200, 400, 800, 1600])
    for name, task, exact, colour in cases:
        for method, style in (("del", "o-"), ("galerkin4", "s--")):
            costs = [dm.optimal_control(method=method, h=task["problem"].t_end / n, **task).cost for n in counts]
            errors = np.abs(np.array(costs) / exact - 1)
            print(f"{name}, {method}: Pontryagin gives {exact:.7f}, and the errors fall by {errors[:-1] / errors[1:]}")
            right.loglog(counts, errors, style, color=colour, markersize=4, label=f"{name}, {method}")
    slope_guide(right, [100, 400], 1e-5, -2)
    right.set(xlabel="steps", ylabel="relative error of the least cost")
    right.set_xticks(counts, map(str, counts))
    right.set_xticks([], minor=True)
    right.legend()

    best = dm.optimal_control(h=0.04, **cart)
    left.stairs(best.efforts[:, 0], best.t, baseline=None, zorder=2, color=BLUE, label="del, 50 steps")
    t = np.linspace(0, 2, 400)
    left.plot(t, effort(t), color="black", linewidth=0.8, label="Pontryagin")
    left.set(xlabel="$t$ (s)", ylabel="force on the cart (N)")
    left.legend(loc="lower left")
    save(figure, "optimal-cost")


if __name__ == "__main__":
    swing_up()
    convergence()
