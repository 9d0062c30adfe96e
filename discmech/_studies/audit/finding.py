"""The verdict on one property."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """`holds` is None where the check does not apply or cannot decide, and `note` then says why.

    `defect` measures how far the method is from having the property, and `tolerance` is the most that is allowed.
    """

    holds: bool | None
    defect: float = math.nan
    tolerance: float = math.nan
    note: str = ""

    def __bool__(self) -> bool:
        return self.holds is True
