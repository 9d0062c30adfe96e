"""Optimal control, with the discrete Euler-Lagrange equations as the constraints of a nonlinear program."""
