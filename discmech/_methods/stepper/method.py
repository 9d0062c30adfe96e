"""`Stepper`: the method of a user's step function."""

from __future__ import annotations

from collections.abc import Iterable

from ..._compile.tracing.trace import named_arguments
from ..._errors import ModelError
from ..._model.model import Model
from ..method import Method
from ..scheme import Scheme
from .scheme import Step, Untraced
from .traced import Traced


class _EveryName(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return True

    def __or__(self, other: object) -> _EveryName:
        return self


class Stepper(Method):
    """The method whose step of size h from the time t is `step(system, t, q, p, h) -> (q, p)`.

    It runs as written, in Python. If `traced`, it is called on symbols and compiled, as a Lagrangian is. It may then
    read `system.at(...)` and `system.parameters`, chooses with `np.where`, and iterates with `fixed_point`.
    `order` and `preserves` are your declarations, which the studies test.

    `name` is what runs and studies call the method. `help(dm.methods.Method)` lists what `preserves` may hold.
    """

    _user_defined = True
    _exempt = frozenset({"jumps"})  # the step may see to them
    _reads = _EveryName()

    def __init__(
        self,
        step: Step,
        *,
        name: str = "stepper",
        order: int | None = None,
        preserves: Iterable[str] = (),
        traced: bool = False,
    ) -> None:
        super().__init__(name, order, preserves)
        named_arguments(step, f"the step of {name!r}", ["system", "t", "q", "p", "h"], ())
        if traced not in (True, False):
            raise ModelError(f"traced must be True or False, but it is {traced!r:.60}.")
        self._step, self._runs_python = step, not traced

    def _takes_hamiltonian(self, model: Model) -> bool:
        return True

    def _build(self, model: Model) -> Scheme:
        if self._runs_python:
            return Untraced(model, self._step)
        return Traced(model, self._step, f"the step of {self.name!r}")
