"""`python -m kernelfit` runs the program, for the environment of that Python."""

import os
import subprocess
import sys

from kernelfit import binary

# Unlike --env, this yields to what the user passes.
variables = dict(os.environ, KERNELFIT_ENV=sys.executable)
sys.exit(subprocess.call([binary()] + sys.argv[1:], env=variables))
