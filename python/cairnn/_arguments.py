"""Checks of arguments, whose errors name the argument where the extension's would not."""

import operator
import os

StrPath = str | os.PathLike[str]


def encoded_path(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} has a null character")
    return encoded


def whole_number(name: str, value: int, most: int = 2**63 - 1) -> int:
    """Also takes NumPy's integers."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {type(value).__name__}") from None
    if not 0 <= number <= most:
        raise ValueError(f"`{name}` must be from 0 to {most}, not {number}")
    return number
