"""Keep what was made from an expression: in memory for other models that have the same one, and on disk."""

from __future__ import annotations

import hashlib
import json
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache
from typing import Generic, TypeVar, cast

import casadi as ca
import llvmlite
import llvmlite.binding as llvm
import numpy as np

from . import disk
from .caching import package_digest
from .lock import locked

T = TypeVar("T")
#: Taken on import, since the files may be edited or upgraded while this process goes on with the code that it has.
_PACKAGE = package_digest()


def fingerprint(function: ca.Function) -> bytes:
    """The same for CasADi functions that do the same operations in the same order."""
    return hashlib.blake2b(function.serialize().encode(), digest_size=16).digest()


@cache
def processor() -> tuple[str, str, str]:
    """LLVM's triple, and its name and features for this processor."""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _toolchain() -> str:
    versions = sys.version, np.__version__, ca.CasadiMeta.version(), ca.CasadiMeta.git_revision(), llvmlite.__version__
    return repr((_PACKAGE, versions, llvm.llvm_version_info, processor()))


def _name(key: tuple[object, ...]) -> str:
    text = json.dumps([_toolchain(), ca.GlobalOptions.getSimplificationOnTheFly(), key], default=bytes.hex)
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def is_stored(key: tuple[object, ...]) -> bool:
    folder = disk.in_use()
    return folder is not None and folder.read(_name(key)) is not None


def stored(key: tuple[object, ...], build: Callable[[], T]) -> T:
    """What `build` gives, from the cache on disk if any process has left it there.

    The key must hold all that the result depends on, apart from the package, its libraries and the processor. It is
    made of text, bytes, numbers, tuples and lists. Anything else is refused, since its text might not identify it.
    """
    folder = disk.in_use()
    if folder is None:
        return build()
    if (data := folder.read(name := _name(key))) is not None:
        return cast(T, pickle.loads(data))
    value = build()
    folder.write(name, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return value


class Recent(Generic[T]):
    """The values that were last asked for, as far as their sizes fit the `room`."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._values: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable, size: int, build: Callable[[], T]) -> T:
        with locked():
            if key not in self._values:
                self._values[key] = build(), size
                self._room -= size
            self._values.move_to_end(key)
            value = self._values[key][0]
            while self._room < 0:
                self._room += self._values.popitem(last=False)[1][1]
            return value
