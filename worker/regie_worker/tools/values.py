"""Any value as JSON's own types. Tables and arrays are known by their methods, so their libraries are not imported."""

import json
import math
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python

from regie.wire import jsontext

_MOST_CELLS = 100_000
"""Of one table or array. More would keep the event loop busy, only to be cut."""
_CONVERTERS = ("to_dicts", "to_pylist", "as_py", "tolist", "to_list", "_asdict", "to_dict")
_SCALARS = frozenset({str, int, float, bool, type(None)})


def to_plain(value: object) -> Any:
    """With its text mended. A part that has no such form is named in its place; if the whole has none, it raises."""

    def convert(unknown: object) -> Any:
        if (known := _convert(unknown)) is not NotImplemented:
            return _prepare(known)
        if unknown is value:
            raise TypeError(f"{type(value).__name__} has no JSON form")
        return f"[{type(unknown).__name__}: cannot be put into JSON]"

    def jsonable(part: object) -> Any:
        return to_jsonable_python(part, inf_nan_mode="null", fallback=convert)

    plain = _prepare(value)
    try:
        return _mended(jsonable(plain))
    except UnicodeEncodeError:  # Pydantic lets half a surrogate pair through in a value, but not in a key.
        return jsontext.loads(jsontext.mend(json.dumps(plain, ensure_ascii=False, default=jsonable)))


def _mended(plain: Any) -> Any:
    """It copies no text that is sound, since a file in base64 would hold up the event loop."""
    if isinstance(plain, dict):
        return {key: _mended(one) for key, one in plain.items()}
    if isinstance(plain, list):
        return [_mended(one) for one in plain]
    return jsontext.mend(plain) if isinstance(plain, str) else plain


def _prepare(value: Any) -> Any:
    """Replace what pydantic takes for a type that it knows, and then gets wrong or refuses."""
    if type(value) in _SCALARS:
        return value
    match value:
        case dict():
            return {_prepare(key) if isinstance(key, datetime) else key: _prepare(one) for key, one in value.items()}
        case list() | tuple():
            return [_prepare(one) for one in value]
        case datetime() if value != value:  # NaT
            return None
        case bytes() | bytearray():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return f"[{len(value)} bytes that are not text]"
    return value


def _convert(value: Any) -> Any:
    """One step towards what pydantic knows, or NotImplemented."""
    kind: Any = type(value)
    if kind.__name__ == "NAType":
        return None
    if shape := getattr(value, "shape", None) if hasattr(kind, "shape") else None:
        width = max(1, math.prod(shape[1:]))
        if shape[0] > (rows := max(1, _MOST_CELLS // width)):
            return {"rows_in_all": shape[0], "first_rows": getattr(value, "iloc", value)[:rows]}
    if hasattr(kind, "itertuples"):
        return _records(value)
    if hasattr(kind, "iloc"):
        pairs = [(_label(label), one) for label, one in value.items()]
        return by_label if len(by_label := dict(pairs)) == len(pairs) else pairs
    if hasattr(kind, "__array_interface__") and hasattr(kind, "dtype"):
        return _array(value)
    if converter := next((name for name in _CONVERTERS if hasattr(kind, name)), None):
        return getattr(value, converter)()
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # A mapping, or a database's row.
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    return NotImplemented if kind.__str__ is object.__str__ else str(value)


def _records(frame: Any) -> list[Any]:
    """A pandas frame's rows, with its index unless that only counts them. Repeated names make a heading row."""
    if any(name is not None for name in frame.index.names) or list(frame.index) != list(range(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    names, rows = [_label(name) for name in frame.columns], frame.itertuples(index=False, name=None)
    if len(set(names)) < len(names):
        return [names, *rows]
    return [dict(zip(names, row, strict=True)) for row in rows]


def _label(label: object) -> str:
    parts: Iterable[object] = label if isinstance(label, tuple) else [label]
    return ", ".join(filter(None, map(str, parts)))


def _array(array: Any) -> Any:
    """A numpy array or scalar. `tolist` alone turns times into bare numbers, and a float32's 0.1 into 0.10000000149."""
    if array.dtype.names:
        return list(array) if array.shape else {name: array[name] for name in array.dtype.names}
    if array.dtype.kind in "mM":
        return list(array) if array.shape else None if array != array else str(array)
    return (array.astype(str).astype(float) if array.dtype.kind == "f" and array.itemsize != 8 else array).tolist()
