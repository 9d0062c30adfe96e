"""How many random models a property test draws. Each one must be compiled, so only CI draws them all."""

import os


def draws(in_ci):
    return in_ci if os.environ.get("CI") == "true" else in_ci // 2
