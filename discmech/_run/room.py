"""Refuse work that would not fit in the free memory."""

from __future__ import annotations

import psutil

from .._errors import ModelError


def fits(size: float) -> bool:
    """Whether that many bytes do."""
    return size <= 2**26 or size <= psutil.virtual_memory().available


def no_room(what: str, size: float, advice: str) -> ModelError:
    return ModelError(
        f"{what} would take about {size / 1e9:,.1f} GB, more than the memory that is free. {advice}".rstrip()
    )


def require_room(what: str, size: float, advice: str) -> None:
    """`what` begins the error's sentence, and `size` is in bytes."""
    if not fits(size):
        raise no_room(what, size, advice)
