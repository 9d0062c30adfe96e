"""What every method declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from .. import _checks
from .._compile.native import compiling
from .._errors import ModelError, unknown
from .._model.model import Model
from .scheme import Scheme

PROPERTIES = ("symplectic", "symmetric", "reversible", "momentum", "energy", "energy_bounded", "constraints")


class Method(ABC):
    """An integration method, with its `name`, its `order` (None if undeclared) and what it `preserves`.

    `preserves` holds some of "symplectic", "symmetric" (h to -h), "reversible" (p to -p), "momentum",
    "energy" (exactly), "energy_bounded" and "constraints".
    """

    def __init__(self, name: str, order: int | None, preserves: Iterable[str]) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A method's name must be some text, but it is {name!r}.")
        self.name = name
        self.order = None if order is None else _checks.count("order", order)
        self.preserves = frozenset([preserves] if isinstance(preserves, str) else preserves)
        for claim in self.preserves:
            if claim not in PROPERTIES:
                raise unknown("property", claim, PROPERTIES)

    @abstractmethod
    def _build(self, model: Model) -> Scheme:
        """The scheme for a model. It must not refer to this object, so that it is freed with it."""

    def _scheme(self, model: Model) -> Scheme:
        schemes: WeakKeyDictionary[Method, Scheme] = model.memo(Method, WeakKeyDictionary)
        if self not in schemes:
            with compiling():
                schemes[self] = self._build(model)
        return schemes[self]

    def __repr__(self) -> str:
        return f"<method {self.name!r}>"
