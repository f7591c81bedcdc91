"""Makes one call for an Executor: python _worker.py SPOOL NUMBER.

It is run by its path, so that caller and worker are always of one version,
whichever gpurun package the job would import.
"""

import importlib.machinery
import os
import sys
from types import ModuleType


def _load_own_package() -> None:
    """Leaves sys.path alone: what lies beside the package could hide the standard library."""
    directory = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.machinery.PathFinder.find_spec("gpurun", [os.path.dirname(directory)])
    assert spec is not None and spec.loader is not None
    package = sys.modules["gpurun"] = ModuleType("gpurun")
    vars(package).update(__spec__=spec, __loader__=spec.loader, __path__=[directory],
                         __package__="gpurun", __file__=spec.origin)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    _load_own_package()
    from gpurun import _call

    sys.exit(_call.main(*sys.argv[1:3]))
