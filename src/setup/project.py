# Written by `kernelfit setup` (project hook format 1). To take it away, delete this file
# together with the .pth file of the same name.
#
# The project's packages were built in a copy, and installed here. This has Python take their
# Python files from the project, so that edits count, and their compiled files from here.
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing `typing` would slow every start of Python.
if TYPE_CHECKING:
    from collections.abc import Sequence

HERE = os.path.dirname(os.path.abspath(__file__))

# Each top-level name that was installed, with the folder of the project that it lies in.
SOURCES = {"@name": "@folder"}
# For a project that compiles CUDA code while it runs: the module that does so, and what it needs.
COMPILER = "@module"
VARIABLES = {"@name": "@value"}

PAIRS = [(os.path.abspath(os.path.join(HERE, SOURCES[top], top)), os.path.join(HERE, top)) for top in SOURCES]


def twins(place: str) -> "list[str]":
    """The same place in the project and in the environment, if it is in either."""
    for pair in PAIRS:
        for side in pair:
            if place == side or place.startswith(side + os.sep):
                return [own + place[len(side) :] for own in pair]
    return []


def is_a_namespace(spec: "ModuleSpec | None") -> bool:
    return spec is not None and spec.origin in (None, "namespace")


def set_variables() -> None:
    # A build of kernelfit's has a toolkit of its own, and a cleared cache has none.
    if "KERNELFIT_BUILD_GPUS" in os.environ or not os.path.isdir(VARIABLES["CUDA_HOME"]):
        return
    for name in list(VARIABLES):
        os.environ[name] = VARIABLES[name].replace("{" + name + "}", os.environ.get(name, ""))
        # A second import must not make a search path longer still.
        VARIABLES[name] = os.environ[name]


class Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name == COMPILER:
            set_variables()
        if path is None and name not in SOURCES:
            return None
        last = name.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            places = twins(os.path.abspath(os.path.join(folder, last)))
            if places:
                spec = self.find_in(name, places)
                # A package without __init__.py may have further parts, which Python gathers itself.
                return None if path is None and is_a_namespace(spec) else spec
            # Whatever comes earlier on the search path still wins.
            other = PathFinder.find_spec(name, [folder]) if path is None else None
            if other is not None and not is_a_namespace(other):
                return None
        return None

    def find_in(self, name: str, places: "list[str]") -> "ModuleSpec | None":
        folders = [os.path.dirname(place) for place in places]
        # The project may still hold a compiled file for another Python or framework.
        spec = PathFinder.find_spec(name, folders[1:])
        if spec is None or not isinstance(spec.loader, ExtensionFileLoader):
            spec = PathFinder.find_spec(name, folders)
        if spec is not None and spec.submodule_search_locations is not None:
            spec.submodule_search_locations = [place for place in places if os.path.isdir(place)]
        return spec


sys.meta_path.insert(0, Finder())
