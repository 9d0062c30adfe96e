"""Symbols that NumPy code can compute with.

User code never sees a CasADi `SX`: `float(x)` and `math.sin(x)` would silently give NaN on one.
`Symbol` and `SymbolArray` own NumPy's dispatch, and turn what cannot be traced into an error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import casadi as ca
import numpy as np

from . import steps

SX: TypeAlias = ca.SX
#: An expression, or a number in its place.
Operand: TypeAlias = SX | float
_LOGIC = {ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_AND, ca.OP_OR, ca.OP_NOT}
#: The plain types come first, since the test for an abstract one is slow.
_NUMBERS = (float, int, np.bool_, Real)
_ARRAYS = (np.ndarray, list, tuple)

#: What takes the place of some of NumPy's functions. `functions.py`, which is written with these symbols, fills it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


class Untraceable(TypeError):
    """An operation that has no meaning on symbols. The message says what to write instead."""


class Branch(Untraceable):
    """Python asked whether a symbol is true."""


def expression(x: Any) -> SX:
    """The scalar `SX` of a symbol or a number."""
    if isinstance(x, Symbol):
        return x.sx
    if isinstance(x, _NUMBERS):
        return ca.SX(float(x))
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return expression(x.item())
    raise Untraceable(f"{x!r:.60} is not a real number")


def elements(x: SX) -> list[SX]:
    """Each entry, column by column. CasADi's stubs give these another type than they have."""
    return x.elements()  # type: ignore[return-value]


# Each call of one of CasADi's overloaded functions costs as much as ten tests like these, however little it does.
def dense(x: SX) -> SX:
    return x if x.is_dense() else ca.densify(x)


def stacked(columns: Sequence[SX]) -> SX:
    """One below the other. Of none, it is an empty `SX`."""
    if len(columns) == 1 and isinstance(columns[0], ca.SX) and columns[0].is_column():
        return columns[0][:]  # a copy, since an SX can be changed in place
    return ca.vertcat(ca.SX(0, 1), *columns) if columns else ca.SX(0, 1)


def symbols(sx: SX, shape: tuple[int, ...]) -> Any:
    """Wrap a column of `SX` as an array of that shape, or as one symbol if the shape is ()."""
    flat = np.empty(sx.numel(), dtype=object)
    flat[:] = [Symbol(entry) for entry in elements(dense(sx))]
    return flat.reshape(shape).view(SymbolArray) if shape else flat[0]


def symbolic(value: Any) -> Any:
    """Symbols and numbers as an array of symbols, of the same shape."""
    return plain(symbols(column(value), np.shape(plain(value)))).view(SymbolArray)


def column(value: Any) -> SX:
    """Flatten symbols and numbers, in arrays and lists nested in any way, into a column of `SX`."""
    return stacked([expression(x) for x in _entries(value)])


def _entries(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        value = plain(value).ravel().tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _entries(item)
    else:
        yield value


def _unary(op: int, x: Any) -> Any:
    return (_Condition if op in _LOGIC else Symbol)(ca.SX.unary(op, expression(x)))


def _binary(op: int, x: Any, y: Any) -> Any:
    return (_Condition if op in _LOGIC else Symbol)(ca.SX.binary(op, expression(x), expression(y)))


def are_boolean(*arrays: Any) -> bool:
    """Whether NumPy would hold them all as booleans. Arrays of symbols have no dtype to say so."""
    return all(isinstance(entry, _TRUTHS) for x in arrays for entry in plain(x).flat)


def _truth(x: Any) -> Any:
    return x if isinstance(x, _TRUTHS) else Truth(_binary(ca.OP_NE, x, 0).sx)


def _number(x: Any) -> Any:
    return Symbol(x.sx) if isinstance(x, Truth) else x


def _add(x: Any, y: Any) -> Any:
    if isinstance(x, _Condition) and isinstance(y, _Condition):
        raise Untraceable("NumPy adds two comparisons as `or`; write a | b for that, or 1 * a + b to count")
    return _binary(ca.OP_ADD, x, y)


def _signed(x: Any) -> Any:
    """`x` without an outer abs, for even powers. Through abs their curvature at zero would be lost."""
    return Symbol(x.sx.dep()) if isinstance(x, Symbol) and x.sx.is_op(ca.OP_FABS) else x


def choose(condition: Any, x: Any, y: Any) -> Any:
    """`np.where` on scalars."""
    if not isinstance(condition, Symbol):
        return x if condition else y
    return _either(condition, x, _unary(ca.OP_NOT, condition), y)


def _either(first: Any, x: Any, second: Any, y: Any) -> Any:
    return _binary(ca.OP_IF_ELSE_ZERO, first, x) + _binary(ca.OP_IF_ELSE_ZERO, second, y)


def _less(x: Any, y: Any) -> Any:
    return _binary(ca.OP_LT, x, y)


def _is_number(x: Any) -> Any:
    """Whether it is not NaN. CasADi takes x == x to be true."""
    return _less(x, 1) | _less(0, x)


def _compare(op: int, x: Any, y: Any) -> Any:
    """A comparison that holds, or with NE fails, for equal numbers. With itself, it is a test for NaN."""
    if isinstance(x, Symbol) and ca.is_equal(x.sx, expression(y), 2):
        return ~_is_number(x) if op == ca.OP_NE else _is_number(x)
    return _binary(op, x, y)


def _extreme(x: Any, y: Any, *, greatest: bool, skips_nan: bool = False) -> Any:
    """By a choice, whose derivative masks the branch not taken.

    That keeps the Hessian of maximum(x, 0) ** 1.5 finite where x < 0. So a number wins a tie with a symbol.
    """
    x, y = (x, y) if isinstance(x, Symbol) else (y, x)
    low, high = (x, y) if greatest else (y, x)
    takes_y = _binary(ca.OP_LE, low, high)
    if skips_nan:
        return choose(takes_y | ~_is_number(x), y, x)
    if not isinstance(y, Symbol) and not math.isnan(y):
        return choose(takes_y, y, x)
    # NaN fails both comparisons, and then the result is x + y.
    return _either(~_less(high, low), y, ~takes_y, x)


_maximum, _minimum = partial(_extreme, greatest=True), partial(_extreme, greatest=False)


def _power(x: Any, y: Any) -> Any:
    even = isinstance(y, Real) and y % 2 == 0
    return Symbol(ca.power(expression(_signed(x) if even else x), expression(y)))


def _copysign(x: Any, y: Any) -> Any:
    # CasADi has no constant -0.
    return _unary(ca.OP_FABS, x) * (_binary(ca.OP_COPYSIGN, 1, y) if isinstance(y, Symbol) else math.copysign(1, y))


def _lifted(function: Callable[..., SX], *operands: Any) -> Any:
    return Symbol(function(*map(expression, operands)))


_UNARY = {
    "negative": "NEG", "absolute": "FABS", "fabs": "FABS", "sign": "SIGN", "floor": "FLOOR", "ceil": "CEIL",
    "sqrt": "SQRT", "reciprocal": "INV", "exp": "EXP", "expm1": "EXPM1", "log": "LOG",
    "log1p": "LOG1P", "sin": "SIN", "cos": "COS", "tan": "TAN", "arcsin": "ASIN", "arccos": "ACOS",
    "arctan": "ATAN", "sinh": "SINH", "cosh": "COSH", "tanh": "TANH", "arcsinh": "ASINH",
    "arccosh": "ACOSH", "arctanh": "ATANH", "erf": "ERF", "logical_not": "NOT", "invert": "NOT",
}  # fmt: skip
_BINARY = {
    "subtract": "SUB", "multiply": "MUL", "divide": "DIV", "arctan2": "ATAN2",
    "hypot": "HYPOT", "fmod": "FMOD", "less": "LT", "logical_and": "AND", "bitwise_and": "AND",
    "logical_or": "OR", "bitwise_or": "OR",
}  # fmt: skip
_STEPS = ("remainder", "floor_divide", "rint", "trunc", "heaviside")

#: What each NumPy ufunc does to scalars, by the ufunc's name.
_SCALAR: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, getattr(ca, f"OP_{op}")) for name, op in _UNARY.items()},
    **{name: partial(_binary, getattr(ca, f"OP_{op}")) for name, op in _BINARY.items()},
    **{name: partial(_lifted, getattr(steps, name)) for name in _STEPS},
    "add": _add,
    "square": lambda x: _unary(ca.OP_SQ, _signed(x)),
    "copysign": _copysign,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "greater": lambda x, y: _less(y, x),
    "less_equal": partial(_compare, ca.OP_LE),
    "greater_equal": lambda x, y: _compare(ca.OP_LE, y, x),
    "equal": partial(_compare, ca.OP_EQ),
    "not_equal": partial(_compare, ca.OP_NE),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": partial(_maximum, skips_nan=True),
    "fmin": partial(_minimum, skips_nan=True),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "power": _power,
    "float_power": _power,
    "cbrt": lambda x: _unary(ca.OP_SIGN, x) * _power(abs(x), 1 / 3),
    "exp2": lambda x: _power(2, x),
    "log2": lambda x: _unary(ca.OP_LOG, x) / math.log(2),
    "log10": lambda x: _unary(ca.OP_LOG, x) / math.log(10),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
}


#: The type that NumPy gives the entries before it reduces them, so that a sum of booleans counts.
_REDUCES_AS: dict[Any, type] = {np.add: float, np.multiply: float, np.logical_and: bool, np.logical_or: bool}
#: These make booleans of booleans: their sums are `or`.
_KEEP_BOOLEANS = {"add", "multiply", "matmul", "vecdot", "matvec", "vecmat", "absolute", "clip"}
_KEEP_BOOLEANS |= {"maximum", "minimum", "fmax", "fmin"}
_CASTS: dict[str, Callable[[Any], Any]] = {
    "f": lambda x: float(x) if isinstance(x, bool) else _number(x),
    "b": _truth,
    "i": lambda x: _number(x) if isinstance(x, Truth) else _lifted(steps.trunc, x),
    "O": lambda x: x,
}


def cast(x: Any, dtype: Any) -> Any:
    """Whole numbers stay floats, and floats keep their double precision."""
    kind = np.dtype(dtype).kind
    if kind not in _CASTS:
        raise Untraceable(f"a symbol cannot become {np.dtype(dtype)}; compute with real numbers")
    return np.frompyfunc(_CASTS[kind], 1, 1)(plain(x))


def plain(x: Any) -> Any:
    """An ordinary object array, on which NumPy does not dispatch back here."""
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        raise Untraceable("a masked array cannot be traced; fill it first, as with .filled(0)")
    return np.asarray(x, dtype=object)


def _wrap(result: Any) -> Any:
    if isinstance(result, np.ndarray) and result.dtype == object:
        return result.view(SymbolArray) if result.ndim else result.item()
    if type(result) in (list, tuple):
        return type(result)(map(_wrap, result))
    return result


# CasADi raises the processor's invalid flag when it meets a huge constant, and NumPy would warn of that.
@np.errstate(invalid="ignore")
def _apply_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    out = options.pop("out", None)
    dtype = options.pop("dtype", None)
    if options.pop("where", True) is not True:
        raise Untraceable("the argument where= cannot be traced; write np.where(condition, a, b)")
    operands = 1 if method in ("reduce", "accumulate", "reduceat") else len(inputs)
    if dtype is None and operands < ufunc.nin:
        dtype = _REDUCES_AS.get(ufunc)
    if dtype is None and ufunc.__name__ in _KEEP_BOOLEANS and are_boolean(*inputs[:operands]):
        dtype = bool
    if dtype is not None and method != "at":
        inputs = (*(cast(x, dtype) for x in inputs[:operands]), *inputs[operands:])
    if ufunc.signature is None:
        if ufunc.__name__ not in _SCALAR:
            raise Untraceable(f"{ufunc.__name__} cannot be traced; write it with elementary functions")
        # Passing an identity, even None, lets NumPy reduce over several axes.
        scalar = partial(_binary, ca.OP_ADD) if ufunc is np.add else _SCALAR[ufunc.__name__]
        ufunc = np.frompyfunc(scalar, ufunc.nin, 1, identity=ufunc.identity)
    if method == "at":
        _require_symbolic(inputs[0])
        return ufunc.at(plain(inputs[0]), inputs[1], *map(plain, inputs[2:]))
    result = getattr(ufunc, method)(*map(plain, inputs[:operands]), *inputs[operands:], **options)
    if dtype is not None and np.dtype(dtype) == bool:
        result = cast(result, bool)
    if out is None:
        return _wrap(result)
    _require_symbolic(out[0])
    out[0].view(SymbolArray)[...] = result
    return out[0]


def _require_symbolic(target: Any) -> None:
    if target.dtype != object:
        raise Untraceable("an array of floats cannot hold a symbol; start from np.zeros_like(q) instead")


@np.errstate(invalid="ignore")
def _apply_function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    try:
        return _wrap((FUNCTIONS.get(func) or func._implementation)(*args, **kwargs))
    except Untraceable as error:
        raise Untraceable(f"in NumPy's {func.__name__}, {error}") from None


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    scalar, ufunc = _SCALAR[name], getattr(np, name)

    def apply(self: Any, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        return (ufunc if isinstance(other, _ARRAYS) else scalar)(*operands)

    return apply


class Symbol:
    """One real number of a traced function."""

    __slots__ = ("sx",)
    shape, ndim, size = (), 0, 1
    __array_ufunc__ = _apply_ufunc
    __array_function__ = _apply_function

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")

    def __init__(self, sx: SX) -> None:
        self.sx = sx

    def __neg__(self) -> Any:
        return _unary(ca.OP_NEG, self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return _unary(ca.OP_FABS, self)

    def __invert__(self) -> Any:
        return _unary(ca.OP_NOT, self)

    @property
    def real(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "squeeze", "item", "copy", "astype", "reshape", "ravel", "flatten", "round", "clip"):
            return lambda *args, **options: _wrap(getattr(plain(self).view(SymbolArray), name)(*args, **options))
        # On an ordinary object array, np.sin(a) calls the method `sin` of each entry.
        if name in _SCALAR:
            return partial(_SCALAR[name], self)
        raise AttributeError(f"a traced number has no attribute {name!r}")

    def __bool__(self) -> bool:
        if self.sx.is_constant():
            return bool(float(self.sx))
        raise Branch(
            "`if`, `and`, `or`, `max` and `min` need a value, and a symbol has none; "
            "write np.where(condition, a, b), &, |, np.maximum or np.minimum"
        )

    def __float__(self) -> float:
        if self.sx.is_constant():
            return float(self.sx)
        raise Untraceable(
            "a symbol cannot become a float; write np.sin for math.sin and the like, drop float() and "
            "dtype=float, and build arrays with np.array([...]) or from np.zeros_like(q), not np.zeros(n)"
        )

    def __index__(self) -> NoReturn:
        raise Untraceable("a symbol cannot be an index or a count; choose between values with np.where")

    def __repr__(self) -> str:
        return "<symbol>"


class Truth(Symbol):
    """A boolean, which is 0 or 1."""

    __slots__ = ()


class _Condition(Truth):
    """The result of a comparison, or of logic on those."""

    __slots__ = ()


_TRUTHS = (Truth, bool, np.bool_)


class SymbolArray(np.ndarray[Any, Any]):
    """An array of symbols, whose comparisons and linear algebra stay symbolic."""

    __array_ufunc__ = _apply_ufunc
    __array_function__ = _apply_function

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(_fixed(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        # An array from np.empty_like holds None, and takes the type of what is put in it.
        if are_boolean(value) and not are_boolean([x for x in plain(self).flat[:1] if x is not None]):
            value = cast(value, float)
        super().__setitem__(_fixed(index), value)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.matrix):
            raise Untraceable("`*` with an np.matrix cannot be traced; use np.array, and @ for the matrix product")
        return super().__mul__(other)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        return _wrap(cast(self, dtype))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def round(self, decimals: Any = 0) -> Any:  # type: ignore[override]
        return np.round(self, decimals)


def _fixed(index: Any) -> Any:
    if isinstance(index, SymbolArray | Symbol):
        raise Untraceable("a symbol cannot be an index or a mask; choose between values with np.where")
    return index
