"""Pickling a call, with what it needs of the caller's __main__.

The call names the script's functions and classes, as plain pickle does. Those
that the script will not provide go ahead of it, by value, into the __main__ of
the call's process. So they have one set of globals there, and can be pickled.
"""

from __future__ import annotations

import functools
import importlib
import io
import os
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

from . import _main, _script
from ._binary import Error


def pack(call: object) -> bytes:
    """All that the worker needs for this call."""
    script = _main.inherited or _script_of(sys.modules["__main__"])
    pickled, wanted = io.BytesIO(), _Wanted(script)
    _pickler()(pickled, wanted, all_by_name=True).dump(call)
    caller = _main.Caller(script, import_path(), _definitions(wanted))
    return pickle.dumps(caller) + pickled.getvalue()


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


@functools.lru_cache(maxsize=1)
def _script_of(_: ModuleType) -> _main.Script:
    """It is read once, since it may be edited later. IPython's %run brings another __main__."""
    return _script.describe()


class _Wanted:
    """The names in __main__ that a call leads to."""

    def __init__(self, script: _main.Script) -> None:
        self.script = script
        self.names: set[str] = set()
        self.given_up: set[str] = set()

    def to_send(self) -> set[str]:
        present = self.script.reach(self.names) & _main.namespace().keys()
        return {name for name in present - self.given_up if not self.script.provides(name)}

    def can_do_without(self, name: str) -> bool:
        """Whether the call may well work with what the script provides, as it would under spawn."""
        return name in self.script.uses or name not in self.names


def _definitions(wanted: _Wanted) -> bytes:
    pickled = io.BytesIO()
    sent: set[str] = set()
    pickler = _pickler()(pickled, wanted, all_by_name=False)
    while unsent := wanted.to_send() - sent:
        name = min(unsent)
        try:
            pickler.dump({name: _main.namespace()[name]})
        except Exception:
            if not wanted.can_do_without(name):
                raise
            wanted.given_up.add(name)
            return _definitions(wanted)  # the pickler is spoiled
        sent.add(name)
    return pickled.getvalue()


def _name_in_main(obj: object) -> str | None:
    """The global through which plain pickle would find a function or a class of the script's."""
    if not callable(obj) or getattr(obj, "__module__", None) != "__main__":
        return None
    path = str(getattr(obj, "__qualname__", "")).split(".")
    found: object = sys.modules["__main__"]
    for name in path:
        found = getattr(found, name, None)
    return path[0] if found is obj else None


class _MainGlobals(dict):  # type: ignore[type-arg]
    def __reduce__(self) -> tuple[Any, ...]:
        return _main.namespace, ()


def _pickler() -> Any:
    try:
        return _extend(importlib.import_module("cloudpickle").CloudPickler)
    except ImportError:
        return _extend(_Plain)


class _Plain(pickle.Pickler):
    """Refuses now what pickle would store by a name that the worker does not have."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType):
            return importlib.import_module, (obj.__name__,)
        if isinstance(obj, (type, FunctionType)) and (
                obj.__module__ == "__main__" or "<" in obj.__qualname__):
            raise Error(f"{obj.__qualname__} needs cloudpickle, since it is defined in a notebook, "
                        "in a function, or in a script with no `if __name__ == '__main__':` "
                        "below it; pip install cloudpickle")
        return NotImplemented


@functools.lru_cache(maxsize=None)
def _extend(base: Any) -> Any:
    class Pickler(base):  # type: ignore[misc]
        def __init__(self, file: io.BytesIO, wanted: _Wanted | None, all_by_name: bool) -> None:
            super().__init__(file)
            self.wanted, self.all_by_name = wanted, all_by_name
            if wanted is not None:  # cloudpickle pickles these in place of functions' globals
                self.globals_ref = {id(_main.namespace()): _MainGlobals()}

        def reducer_override(self, obj: Any) -> Any:
            name, wanted = _name_in_main(obj), self.wanted
            if name is not None and wanted is not None:
                wanted.names.add(name)
            if name is not None and self.goes_by_name(name):
                return NotImplemented
            if name is not None and hasattr(obj, "cache_parameters"):  # pickles as a mere name
                return _cached, (obj.__wrapped__, obj.cache_parameters())
            reduced = super().reducer_override(obj)
            in_main = isinstance(obj, FunctionType) and obj.__globals__ is _main.namespace()
            if wanted is not None and in_main:
                _, slots = reduced[2]
                wanted.names.update(slots["__globals__"])
                slots["__globals__"] = {name: value for name, value in slots["__globals__"].items()
                                        if not self.goes_by_name(name)}
            if name is not None and isinstance(obj, type) and "." in obj.__qualname__:
                return (_nested_class, (obj.__qualname__, *reduced[:2]), *reduced[2:])
            return reduced

        def goes_by_name(self, name: str) -> bool:
            if self.all_by_name or self.wanted is None:
                return True
            return self.wanted.script.provides(name) or name in self.wanted.given_up

    return Pickler


def _nested_class(name: str, make: Any, args: tuple[Any, ...]) -> Any:
    """cloudpickle keeps only the last part of its name, by which pickle would not find it."""
    made = make(*args)
    made.__qualname__ = name
    return made


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def pack_outcome(outcome: object) -> bytes:
    """For a result that plain pickle refuses. The script's classes still go by name."""
    pickled = io.BytesIO()
    _pickler()(pickled, None, all_by_name=True).dump(outcome)
    return pickled.getvalue()
