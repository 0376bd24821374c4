# Written by `kernelfit setup` (bridge format 1). To take it away, delete this file together
# with the .pth file of the same name.
#
# This project uses names that newer releases have removed. Each is put back, with its old
# meaning, just after its module is imported. A name that exists is replaced only where a call
# that it used to take is now refused.
from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start of Python.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each is a module, 1 if that module itself may be gone, and code that defines the names.
BRIDGES: Any
BRIDGES = ...

BRIDGED = {name for name, _, _ in BRIDGES}
REMOVED = {name for name, is_new, _ in BRIDGES if is_new}
WATCHED = BRIDGED | {name.rpartition(".")[0] for name in REMOVED}


def add_names(module: ModuleType, code: str) -> None:
    import warnings

    # A release may warn when it is asked for a name that is deprecated or gone.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The code runs in a copy of the namespace, so that it cannot replace anything.
        scope = dict(vars(module))
        try:
            exec(code, scope)
        except Exception:
            # The package may have been changed since. It then says itself what it lacks.
            return
        for name, value in scope.items():
            is_wanted = name in scope.get("__replaces__", ()) or not hasattr(module, name)
            if is_wanted and not name.startswith("__"):
                setattr(module, name, value)


def bridge(name: str, module: ModuleType) -> None:
    for target, _, code in BRIDGES:
        if target == name:
            add_names(module, code)
    # Old code reaches `torch._six` after a plain `import torch`.
    for removed in REMOVED:
        if removed.rpartition(".")[0] == name:
            __import__(removed)


class Loader:
    """Stands in for a module's own loader, which a removed module does not have."""

    def __init__(self, spec: Any) -> None:  # noqa: ANN401
        self.spec = spec
        self.loader = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "loader"), name)

    def create_module(self, spec: ModuleSpec) -> object:
        return self.loader.create_module(spec) if self.loader else None

    def exec_module(self, module: ModuleType) -> None:
        if self.loader:
            # Some tools go by the type of a module's loader.
            module.__loader__ = self.spec.loader = self.loader
            self.loader.exec_module(module)
        bridge(self.spec.name, module)


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in WATCHED:
            return None
        spec = self.find_real_spec(name, path, target)
        if spec is None:
            if name not in REMOVED:
                return None
            from importlib.machinery import ModuleSpec

            spec = ModuleSpec(name, None)
        elif not hasattr(spec.loader, "exec_module"):
            return spec
        spec.loader = Loader(spec)  # type: ignore[assignment]
        return spec

    def find_real_spec(self, name: str, path: object, target: object) -> ModuleSpec | None:
        finders: list[Any] = sys.meta_path
        for finder in finders[finders.index(self) + 1 :]:
            if hasattr(finder, "find_spec"):
                spec: ModuleSpec | None = finder.find_spec(name, path, target)
                if spec is not None:
                    return spec
        return None


sys.meta_path.insert(0, Finder())
for imported in sorted(WATCHED & set(sys.modules)):
    bridge(imported, sys.modules[imported])
