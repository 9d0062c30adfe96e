"""Symbols that NumPy code can compute with.

User code never sees a CasADi `SX`: `float(x)` and `math.sin(x)` would silently give NaN on one.
`Symbol` and `SymbolArray` own NumPy's dispatch, and turn what cannot be traced into an error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import casadi as ca
import numpy as np

SX: TypeAlias = Any
_LOGIC = {ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_AND, ca.OP_OR}


class Untraceable(TypeError):
    """An operation that has no meaning on symbols. The message says what to write instead."""


def expression(x: Any) -> SX:
    """The scalar `SX` of a symbol or a number."""
    if isinstance(x, Symbol):
        return x.sx
    if isinstance(x, Real | np.bool_):
        return ca.SX(float(x))
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return expression(x.item())
    raise Untraceable(f"{x!r:.60} is not a real number")


def symbols(sx: SX, shape: tuple[int, ...]) -> Any:
    """Wrap a column of `SX` as an array of that shape, or as one symbol if the shape is ()."""
    flat = np.empty(sx.numel(), dtype=object)
    flat[:] = [Symbol(entry) for entry in ca.densify(sx).elements()]
    return flat.reshape(shape).view(SymbolArray) if shape else flat[0]


def column(value: Any) -> SX:
    """Flatten symbols and numbers, in arrays and lists nested in any way, into a column of `SX`."""
    return ca.vertcat(ca.SX(0, 1), *map(expression, _entries(value)))


def _entries(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        value = np.asarray(value).ravel().tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _entries(item)
    else:
        yield value


def _unary(op: int, x: Any) -> Any:
    return (_Truth if op == ca.OP_NOT else Symbol)(ca.SX.unary(op, expression(x)))


def _binary(op: int, x: Any, y: Any) -> Any:
    return (_Truth if op in _LOGIC else Symbol)(ca.SX.binary(op, expression(x), expression(y)))


def _add(x: Any, y: Any) -> Any:
    if isinstance(x, _Truth) and isinstance(y, _Truth):
        raise Untraceable("NumPy adds two comparisons as `or`; write a | b for that, or 1 * a + b to count")
    return _binary(ca.OP_ADD, x, y)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if not isinstance(condition, Symbol):
        return x if condition else y
    otherwise = _unary(ca.OP_NOT, condition)
    return _binary(ca.OP_IF_ELSE_ZERO, condition, x) + _binary(ca.OP_IF_ELSE_ZERO, otherwise, y)


def _less(x: Any, y: Any) -> Any:
    return _binary(ca.OP_LT, x, y)


# Through `_where`, because its derivative masks the branch not taken. That keeps the Hessian of
# maximum(x, 0) ** 1.5 finite where x < 0.
def _maximum(x: Any, y: Any) -> Any:
    return _where(_binary(ca.OP_LE, x, y), y, x) if isinstance(x, Symbol) else _where(_binary(ca.OP_LE, y, x), x, y)


def _minimum(x: Any, y: Any) -> Any:
    return _where(_binary(ca.OP_LE, y, x), y, x) if isinstance(x, Symbol) else _where(_binary(ca.OP_LE, x, y), x, y)


def _power(x: Any, y: Any) -> Any:
    return Symbol(ca.power(expression(x), expression(y)))


def _floor_divide(x: Any, y: Any) -> Any:
    return _unary(ca.OP_FLOOR, _binary(ca.OP_DIV, x, y))


_UNARY = {
    "negative": "NEG", "absolute": "FABS", "fabs": "FABS", "sign": "SIGN", "floor": "FLOOR", "ceil": "CEIL",
    "sqrt": "SQRT", "square": "SQ", "reciprocal": "INV", "exp": "EXP", "expm1": "EXPM1", "log": "LOG",
    "log1p": "LOG1P", "sin": "SIN", "cos": "COS", "tan": "TAN", "arcsin": "ASIN", "arccos": "ACOS",
    "arctan": "ATAN", "sinh": "SINH", "cosh": "COSH", "tanh": "TANH", "arcsinh": "ASINH",
    "arccosh": "ACOSH", "arctanh": "ATANH", "erf": "ERF", "logical_not": "NOT", "invert": "NOT",
}  # fmt: skip
_BINARY = {
    "subtract": "SUB", "multiply": "MUL", "divide": "DIV", "arctan2": "ATAN2",
    "hypot": "HYPOT", "fmod": "FMOD", "less": "LT", "less_equal": "LE",
    "equal": "EQ", "not_equal": "NE", "logical_and": "AND", "bitwise_and": "AND", "logical_or": "OR",
    "bitwise_or": "OR",
}  # fmt: skip

#: What each NumPy ufunc does to scalars, by the ufunc's name.
_SCALAR: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, getattr(ca, f"OP_{op}")) for name, op in _UNARY.items()},
    **{name: partial(_binary, getattr(ca, f"OP_{op}")) for name, op in _BINARY.items()},
    "add": _add,
    "copysign": lambda x, y: _unary(ca.OP_FABS, x) * _binary(ca.OP_COPYSIGN, 1, y),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "greater": lambda x, y: _less(y, x),
    "greater_equal": lambda x, y: _binary(ca.OP_LE, y, x),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": _maximum,
    "fmin": _minimum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "heaviside": lambda x, at_zero: _where(_less(x, 0), 0, _where(_less(0, x), 1, at_zero)),
    "power": _power,
    "float_power": _power,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - y * _floor_divide(x, y),
    "rint": lambda x: _unary(ca.OP_FLOOR, x + 0.5) - _binary(ca.OP_EQ, x % 2, 0.5),
    "cbrt": lambda x: _unary(ca.OP_SIGN, x) * _power(abs(x), 1 / 3),
    "exp2": lambda x: _power(2, x),
    "log2": lambda x: _unary(ca.OP_LOG, x) / math.log(2),
    "log10": lambda x: _unary(ca.OP_LOG, x) / math.log(10),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
}


def _plain(x: Any) -> Any:
    """An ordinary object array, on which NumPy does not dispatch back here."""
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
    options.pop("dtype", None)
    if options.pop("where", True) is not True:
        raise Untraceable("the argument where= cannot be traced; write np.where(condition, a, b)")
    if ufunc.signature is None:
        if ufunc.__name__ not in _SCALAR:
            raise Untraceable(f"{ufunc.__name__} cannot be traced; write it with elementary functions")
        # Passing an identity, even None, lets NumPy reduce over several axes.
        counts = ufunc is np.add and method != "__call__"
        scalar = partial(_binary, ca.OP_ADD) if counts else _SCALAR[ufunc.__name__]
        ufunc = np.frompyfunc(scalar, ufunc.nin, 1, identity=ufunc.identity)
    if method == "at":
        _require_symbolic(inputs[0])
        return ufunc.at(_plain(inputs[0]), inputs[1], *map(_plain, inputs[2:]))
    result = getattr(ufunc, method)(*map(_plain, inputs), **options)
    if out is None:
        return _wrap(result)
    _require_symbolic(out[0])
    _plain(out[0])[...] = result
    return out[0]


def _require_symbolic(target: Any) -> None:
    if target.dtype != object:
        raise Untraceable("an array of floats cannot hold a symbol; start from np.zeros_like(q) instead")


@np.errstate(invalid="ignore")
def _apply_function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    try:
        return _wrap((_FUNCTIONS.get(func) or func._implementation)(*args, **kwargs))
    except Untraceable as error:
        raise Untraceable(f"in NumPy's {func.__name__}, {error}") from None


def _square(matrix: Any) -> SX:
    matrix = _plain(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise Untraceable(f"np.linalg needs one square matrix here, not shape {matrix.shape}")
    return ca.sparsify(column(matrix).reshape(matrix.shape).T)


def _solve(matrix: Any, b: Any) -> Any:
    b = _plain(b)
    return symbols(ca.vec(ca.solve(_square(matrix), column(b).reshape((-1, len(b))).T).T), b.shape)


def _determinant(matrix: Any) -> Any:
    if len(matrix) > 7:
        raise Untraceable("the limit is a 7x7 matrix")
    return Symbol(ca.det(ca.densify(_square(matrix))))


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (None, "fro") or (ord == 2 and (np.ndim(x) == 1 or isinstance(axis, int))):
        return np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))
    if np.ndim(x) > 1 and not isinstance(axis, int):
        raise Untraceable("only the Frobenius norm of a matrix can be traced")
    if ord == np.inf:
        return np.max(abs(x), axis=axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


def _nan_to_num(*args: Any, **options: Any) -> NoReturn:
    raise Untraceable("NaN cannot be looked for; avoid it with np.where")


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = _FUNCTIONS[np.where](condition, choice, default)
    return default


def _sinc(x: Any) -> Any:
    # The series keeps the first two derivatives right at zero.
    y = math.pi * x
    return np.where(abs(y) < 1e-4, 1 - y * y / 6, np.sin(y) / y)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda condition, x, y: np.frompyfunc(_where, 3, 1)(*map(_plain, (condition, x, y))),
    np.select: _select,
    np.sinc: _sinc,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda matrix: _solve(matrix, np.eye(len(matrix))),
    np.linalg.det: _determinant,
    np.linalg.norm: _norm,
    np.nan_to_num: _nan_to_num,
}


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    scalar, ufunc = _SCALAR[name], getattr(np, name)

    def apply(self: Any, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        return (ufunc if isinstance(other, np.ndarray | list | tuple) else scalar)(*operands)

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
        # On an ordinary object array, np.sin(a) calls the method `sin` of each entry.
        if name in _SCALAR:
            return partial(_SCALAR[name], self)
        if name in ("sum", "squeeze", "item", "copy", "astype", "reshape", "ravel", "flatten"):
            return lambda *args, **options: _wrap(getattr(_plain(self).view(SymbolArray), name)(*args, **options))
        raise AttributeError(f"a traced number has no attribute {name!r}")

    def __bool__(self) -> bool:
        if self.sx.is_constant():
            return bool(float(self.sx))
        raise Untraceable(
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


class _Truth(Symbol):
    """The result of a comparison, which is 0 or 1."""

    __slots__ = ()


class SymbolArray(np.ndarray[Any, Any]):
    """An array of symbols, whose comparisons and linear algebra stay symbolic."""

    __array_ufunc__ = _apply_ufunc
    __array_function__ = _apply_function

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(_fixed(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(_fixed(index), value)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        """Symbols are real numbers already."""
        if np.dtype(dtype).kind == "f":
            return self * 1.0
        return super().astype(dtype, *args, **options)


def _fixed(index: Any) -> Any:
    if isinstance(index, SymbolArray | Symbol):
        raise Untraceable("a symbol cannot be an index or a mask; choose between values with np.where")
    return index
