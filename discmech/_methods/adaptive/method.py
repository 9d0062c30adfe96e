"""`Adaptive`: steps of a symmetric method, whose sizes follow a time scale of the motion."""

from __future__ import annotations

from collections.abc import Sequence

from ... import _checks
from ..._errors import ModelError
from ..._model.model import Model
from ..._model.terms import Function
from ..._problem.triggers import Trigger
from .. import registry
from ..composition import INHERITED
from ..method import Method
from ..scheme import Scheme
from .default_scale import DefaultScale, require_autonomous
from .density import DensityControl
from .scales import GivenScale, names_read


class Adaptive(Method):
    """Steps of the symmetric method `base`, each of about h * scale(q), chosen so that they stay reversible.

    `scale` is a smooth, positive time scale of the motion, such as r**1.5 on Kepler's problem. It takes q or (q, v),
    and then `t` and parameters by name. By default it is about the reciprocal of the model's fastest frequency, so `h`
    is a pure number, and 0.05 to 0.2 is usual. No step is longer than the time `longest`, which the default scale
    needs if the model depends on t.

    It has the order of its base, and all that its base preserves but the symplectic form. `name` is by default
    "adaptive-" and the base's name.
    """

    _adaptive, _composable = True, False

    def __init__(
        self,
        base: str | Method,
        scale: Function | None = None,
        longest: float | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self._base = method = registry.get(base)
        if method._adaptive or method._error_controlled:
            raise ModelError(f"{method.name!r} chooses its own steps already. Give Adaptive a base such as 'del'.")
        if not method._may_be_symmetric:
            raise ModelError(f"Adaptive needs a symmetric method, and {method.name!r} is not. {_INSTEAD}")
        if not method._composable:
            raise ModelError(f"The velocity of {method.name!r} needs equal steps. Give Adaptive 'rattle' or 'del'.")
        for trait in INHERITED:
            setattr(self, trait, getattr(method, trait))
        self._scale, self._longest = scale, None if longest is None else _checks.positive("longest", longest)
        names = frozenset() if scale is None else names_read(scale)
        if isinstance(self._reads, frozenset):  # otherwise the base may read any
            self._reads |= names
        super().__init__(name or f"adaptive-{method.name}", method.order, method.preserves - {"symplectic"})

    def _around(self, base: str | Method, share: float = 1.0) -> Adaptive:
        return Adaptive(base, self._scale, self._longest and share * self._longest)

    def _triggers(self, model: Model) -> Sequence[Trigger]:
        return self._base._triggers(model)

    def _build(self, model: Model) -> Scheme:
        return self._in_suitable_form(model, in_directors=False)

    def _in_suitable_form(self, model: Model, *, in_directors: bool) -> Scheme:
        """The control goes outside any change of coordinates, since the scale is written in the model's own."""
        inner = self._base._in_suitable_form(model, in_directors=in_directors)
        if self._scale is None and self._longest is None:
            require_autonomous(inner.layout)
        scale = DefaultScale(inner.dynamics) if self._scale is None else GivenScale(inner.dynamics, self._scale)
        unproven = (
            f"Adaptive needs a symmetric method, and {self._base.name!r} is not: a step of -h does not undo one of h. "
            f"Solve any equations in its step to round-off. {_INSTEAD}"
        )
        return DensityControl(inner, scale, self._longest, unproven if self._user_defined else None)


_INSTEAD = "Use one such as 'del' or 'galerkin4', or else 'dop853', which controls its error and is not reversible."
