"""Making a call's process look like its caller: sys.argv, sys.path and __main__."""

from __future__ import annotations

import importlib.machinery
import io
import marshal
import pickle
import sys
from types import FunctionType, ModuleType

TYPE_CHECKING = False  # typing takes milliseconds to import, and every call would wait
if TYPE_CHECKING:
    from typing import Any, Iterable

inherited: Script | None = None  # in a call, for the calls that it makes in turn


class Script:
    """The caller's __main__. _script.py says what is run again, and what is sent."""

    def __init__(self, file: str | None, module: str | None) -> None:
        self.file, self.module = file, module  # the module, under python -m
        self.code: bytes | None = None  # up to the guard, if there is one
        self.uses: dict[str, set[str]] = {}  # for each name that the code binds
        self.changed: set[str] = set()

    def provides(self, name: str) -> bool:
        return self.code is not None and name not in self.changed

    def reach(self, names: Iterable[str]) -> set[str]:
        """These names, and all that their definitions use."""
        found, pending = set(), list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                found.add(name)
                pending += self.uses.get(name, ())
        return found


class Caller:
    """What a call's process takes over from its caller."""

    def __init__(self, script: Script, path: list[str], definitions: bytes) -> None:
        self.script, self.path, self.definitions = script, path, definitions
        self.argv = list(sys.argv)
        multiprocessing = sys.modules.get("multiprocessing")
        self.start_method = multiprocessing and multiprocessing.get_start_method(allow_none=True)

    def imitate(self) -> ModuleType:
        global inherited
        sys.argv[:], sys.path[:], inherited = self.argv, self.path, self.script
        main = _Main("__main__")
        _replaced.append(sys.modules["__main__"])
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main
        _prepare(vars(main), self.script)
        stream = io.BytesIO(self.definitions)
        unpickler = pickle.Unpickler(stream)
        while stream.tell() < len(self.definitions):
            vars(main).update(unpickler.load())
        self.definitions = b""
        if self.start_method:
            import multiprocessing
            multiprocessing.set_start_method(self.start_method, force=True)
        return main


_replaced: list[ModuleType] = []  # whose code is still running


class _Main(ModuleType):
    """multiprocessing and Lightning start a process from what __spec__ names.

    That must not be the script, which would queue all its calls again. The
    script's own code still finds its own __spec__, among its globals.
    """

    @property
    def __spec__(self) -> importlib.machinery.ModuleSpec:  # type: ignore[override]
        return importlib.machinery.ModuleSpec("gpurun._again", None)


def _prepare(namespace: dict[str, Any], script: Script) -> None:
    namespace["__builtins__"] = sys.modules["builtins"]
    if script.file is not None:
        namespace["__file__"] = script.file
    if script.module is not None:
        spec = importlib.machinery.ModuleSpec(script.module, None, origin=script.file)
        namespace.update(__spec__=spec, __package__=spec.parent)
    if script.code is not None:
        namespace["__name__"] = "__mp_main__"
        exec(marshal.loads(script.code), namespace)
        _rename(namespace.values())


def _rename(values: Iterable[Any]) -> None:
    """A pickle that names __mp_main__ loads only where multiprocessing has been imported."""
    for value in list(values):
        kind = type(value)
        if kind in (staticmethod, classmethod):
            _rename([value.__func__])
        elif kind is FunctionType or issubclass(kind, type) or kind.__module__ == "functools":
            if getattr(value, "__module__", None) == "__mp_main__":
                value.__module__ = "__main__"
                _rename(vars(value).values())


def namespace() -> dict[str, Any]:
    """The globals of the script's functions. Pickles call this."""
    return vars(sys.modules["__main__"])
