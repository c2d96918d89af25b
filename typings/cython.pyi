"""What mypy should know of Cython's pure-Python mode, which ships no types that it accepts."""

import builtins
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar, overload

_T = TypeVar("_T")
_Item = TypeVar("_Item")

compiled: bool

# C numbers. `long` and `ulong` have 64 bits on every platform that filterd runs on.
long: TypeAlias = builtins.int
ulong: TypeAlias = builtins.int
char: TypeAlias = builtins.int
int: TypeAlias = builtins.int  # 32 bits
double: TypeAlias = builtins.float
bint: TypeAlias = builtins.bool

# Pointers to the content of these, whose indexes are not checked.
p_const_uchar: TypeAlias = bytes
p_uchar: TypeAlias = bytearray

class _ItemType(Generic[_Item]):
    """`cython.float[::1]` is a contiguous buffer of these, with checked indexes."""

    def __getitem__(self, dimensions: slice) -> type[memoryview[_Item]]: ...

uchar: _ItemType[builtins.int]
uint: _ItemType[builtins.int]
longlong: _ItemType[builtins.int]
ulonglong: _ItemType[builtins.int]
float: _ItemType[builtins.float]

@overload
def declare(kind: type[_T], value: object = ..., *, visibility: str = ...) -> _T: ...
@overload
def declare(kind: str, value: _T) -> _T: ...
def cast(kind: type[_T], value: object) -> _T: ...
def cfunc(function: _T) -> _T: ...
def ccall(function: _T) -> _T: ...
def inline(function: _T) -> _T: ...
def cclass(cls: _T) -> _T: ...
def final(cls: _T) -> _T: ...
def wraparound(allowed: bool) -> Callable[[_T], _T]: ...
def locals(**kinds: object) -> Callable[[_T], _T]: ...
def returns(kind: object) -> Callable[[_T], _T]: ...
def exceptval(*, check: bool) -> Callable[[_T], _T]: ...
def boundscheck(checked: bool) -> Callable[[_T], _T]: ...
def no_gc(cls: _T) -> _T: ...
