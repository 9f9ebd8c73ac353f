"""`python -m suitelens`. As with `python -m pytest`, tests can import from the current directory."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

lazy from suitelens.cli import main


class InstalledModuleFinder:
    """Resolves top-level imports without `sys.path[0]`, so a project's `argparse.py` or `rich/` is never executed."""

    @staticmethod
    def find_spec(name: str, path: object = None, _target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        spec = PathFinder.find_spec(name, sys.path[1:])
        if spec is None and PathFinder.find_spec(name, sys.path[:1]) is not None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


# `size` runs pytest in this process, so its imports must resolve as pytest's would.
if os.path.exists(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir) and sys.argv[1:2] != ["size"]:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), InstalledModuleFinder)

sys.exit(main())
