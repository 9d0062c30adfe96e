"""Numba's cache on disk, keyed on the whole package.

Numba notices a change only in a function's own file, and an upgrade may change just a function that it calls.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from .disk import require_writable


@cache
def package_digest() -> str:
    """A hash of the package's source."""
    digest = hashlib.blake2b(digest_size=8)
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _Checked:
    """Numba's files, which would not notice damage to the machine code.

    Nor do they say what they were made for. Only an index does, which processes that start together may overwrite.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, code: Any) -> None:
        data = dumps((numba.__version__, key, code))
        self._files.save(key, (hashlib.sha256(data).digest(), data))

    def load(self, key: Any) -> Any:
        checksum, data = self._files.load(key) or (None, b"")
        if checksum != hashlib.sha256(data).digest():
            return None
        *made_for, code = pickle.loads(data)
        return code if made_for == [numba.__version__, key] else None


def _make_folder(locator: Any) -> None:
    folder = Path(locator.get_cache_path())
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder)


class _Places(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's own test of a folder hangs on Windows, if an administrator installed the package for other users."""

    _locator_classes = tuple(
        type(locator.__name__, (locator,), {"ensure_cache_path": _make_folder})
        for locator in CompileResultCacheImpl._locator_classes
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own gets its whole compiler ready before it loads anything, and raises on a damaged file or full disk."""

    _impl_class = _Places
    _cache_file: Any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Checked(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # unpickling may raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a decorator of Numba's that compiles later. It names files after the function, so that takes the digest."""
    function.__qualname__ = name = f"{function.__name__}_at_{package_digest()}"
    source = Path(function.__code__.co_filename)
    for path in source.with_name("__pycache__").glob(f"{source.stem}.{function.__name__}_at_*.nb[ci]"):
        if name not in path.name:
            with suppress(OSError):  # the folder may be read-only, or another process may be clearing it too
                path.unlink()
    compiled = decorator(**options)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    return compiled
