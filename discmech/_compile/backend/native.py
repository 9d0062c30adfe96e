"""Turn kernels into machine code, and own that code."""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import llvmlite.binding as llvm

from ..clock import report
from ..ir.kernel import Code
from ..lock import compiling, work
from ..reuse import processor, stored
from . import emit
from .simd import SimdKernel, SimdWriter
from .vectors import VectorCode, VectorWriter

#: How many libraries stay compiled after the last model that uses them has gone.
_KEPT = 64
#: The most operations in a kernel that is optimised.
_OPTIMISED_SIZE = 6000
#: LLVM takes quadratic time on a basic block, so a kernel is cut into blocks of this many instructions.
_BLOCK = 500
#: That makes optimised code some 3% slower, so it is spared up to this many operations.
_UNCUT_SIZE = 3000


_recent: OrderedDict[Library, None] = OrderedDict()
_compiled: weakref.WeakValueDictionary[tuple[str, int], Library] = weakref.WeakValueDictionary()


class Library:
    """The machine code of some kernels, which is freed with this object.

    Each kernel is an object file of its own, so an edited model finds on disk all those that it still has.
    """

    def __init__(self, kernels: Sequence[Code], width: int, *, optimise: bool) -> None:
        self.optimised = optimise
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, cpu, features = processor()
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=int(optimise), jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        weakref.finalize(self, engine.close).atexit = False
        writers = {kernel.name: _writer(kernel, width) for kernel in kernels}
        done, total = 0, sum(kernel.size for kernel in kernels)
        for writer in writers.values():
            report("making machine code", done / total)
            done += writer.kernel.size
            code = stored(("machine code", writer.name, optimise), partial(_object_file, writer, machine, optimise))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self.addresses: dict[str, int] = {name: engine.get_function_address(x.name) for name, x in writers.items()}


def _writer(kernel: Code, width: int) -> emit.Writer:
    if isinstance(kernel, VectorCode):
        return VectorWriter(kernel)
    return SimdWriter(kernel) if isinstance(kernel, SimdKernel) else emit.Writer(kernel, width)


def _object_file(writer: emit.Writer, machine: Any, optimise: bool) -> bytes:
    text = emit.module(writer, sys.maxsize if optimise and writer.kernel.size <= _UNCUT_SIZE else _BLOCK)
    # A context keeps every constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        return bytes(machine.emit_object(module))


def load(kernels: Iterable[Code], width: int, *, unoptimised: bool) -> dict[str, Library]:
    """The library that holds each kernel, by the kernel's name. Only new kernels are compiled.

    `unoptimised` code compiles three times as quickly, and runs about two thirds as fast.
    """

    def deserving(kernel: Code) -> bool:
        return kernel.size <= _OPTIMISED_SIZE and not kernel.rare and not unoptimised

    with compiling():
        # Of two equal kernels, the usual one wins.
        wanted = {kernel.name: kernel for kernel in sorted(kernels, key=deserving)}
        found = {
            name: library
            for name, kernel in wanted.items()
            if (library := _compiled.get((name, width))) and library.optimised >= deserving(kernel)
        }
        for optimise in (True, False):
            new = [k for k in wanted.values() if k.name not in found and deserving(k) == optimise]
            if new:
                library = Library(new, width, optimise=optimise)
                found |= dict.fromkeys(library.addresses, library)
                work.kernels += len(new)
        for name, library in found.items():
            _compiled[name, width] = library
            _recent[library] = None
            _recent.move_to_end(library)
        while len(_recent) > _KEPT:
            _recent.popitem(last=False)
        return found
