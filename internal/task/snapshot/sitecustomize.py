"""Has Python import a project from gpurun's snapshot of it, wherever else it is told to look.

Python runs this as it starts, after the .pth files of editable installs. Any
Python 3 may do so, which is why the annotations are strings.
"""

import os
import sys
from importlib import machinery, util

TYPE_CHECKING = False  # typing takes longer to import than all the rest
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_ROOT = os.path.join(os.path.dirname(_HERE), "root")
with open(os.path.join(_HERE, "top"), "rb") as _file:
    _TOP = os.fsdecode(_file.read())


def _in_copy(path: str) -> str:
    """The path itself, unless the snapshot has a copy of it."""
    real = os.path.realpath(path)
    own = _ROOT + real
    if (real + "/").startswith(_TOP + "/") and os.path.exists(own) and os.path.realpath(own) == own:
        return own
    return path


def _path_hook(path: str) -> "Any":
    """For an entry that comes into sys.path later."""
    own = _in_copy(path)
    if own != path:
        for hook in sys.path_hooks:
            try:
                return hook(own)
            except ImportError:
                pass
    raise ImportError("not in the snapshot")


class _Redirect:
    """For editable installs that have finders of their own."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        for finder in sys.meta_path[sys.meta_path.index(self) + 1:]:
            if not hasattr(finder, "find_spec"):
                return None  # Python has its own way with those
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if (finder is machinery.PathFinder or spec.origin is None
                    or type(spec.loader) is not machinery.SourceFileLoader):
                return spec
            own = _in_copy(spec.origin)
            return spec if own == spec.origin else util.spec_from_file_location(name, own)
        return None


def _map_setuptools(finder: "Any") -> None:
    """Its finder looks for the real files, which another branch may lack."""
    for name, path in getattr(finder, "MAPPING", {}).items():
        module = _in_copy(path + ".py")
        finder.MAPPING[name] = module[:-3] if module != path + ".py" else _in_copy(path)
    for paths in getattr(finder, "NAMESPACES", {}).values():
        paths[:] = map(_in_copy, paths)


def _run_the_next() -> None:
    """This file hides the sitecustomize that the installation or the user may have."""
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = util.module_from_spec(spec)
        sys.modules["_gpurun_snapshot"] = sys.modules["sitecustomize"]
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


def _install() -> None:
    sys.path[:] = [_in_copy(entry) if os.path.isabs(entry) else entry for entry in sys.path]
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()
    sys.meta_path.insert(0, _Redirect())
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            _map_setuptools(module)
    _run_the_next()


_install()
