# Written by `kernelfit fix` (hook format 1). `kernelfit fix --undo` takes it away, and so
# does deleting this file together with the .pth file of the same name.
#
# The package below does not find its libraries, or finds other copies first. Just before
# it is imported, this loads the right ones. Until then it does nothing.
import os
import sys

PACKAGE = "@package"
MODULES = ["@modules"]
LIBRARIES = ["@libraries"]


class Preloader:
    done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.done or name not in MODULES:
            return
        self.done = True
        import ctypes

        here = os.path.dirname(os.path.abspath(__file__))
        for library in LIBRARIES:
            try:
                ctypes.CDLL(os.path.join(here, library))
            except OSError:
                # It may have been uninstalled since. The package then says what it lacks.
                continue


sys.meta_path.insert(0, Preloader())
