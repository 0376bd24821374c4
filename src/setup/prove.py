"""Imports the modules that a file lists, one after the other, and writes a line on how each has fared.

Arguments: that file, the file for the results, and the seconds that one import may take.
"""

import faulthandler
import importlib
import json
import os
import sys
import traceback

WANTS_A_GPU = ["NVIDIA driver", "libcuda.so", "nvcuda.dll", "No CUDA GPUs", "CUDA driver", "No CUDA runtime"]


def kind_of(error: BaseException) -> str:
    if "does not define module export function" in str(error):
        # It has loaded, and is a library of operators.
        return "imported"
    if any(words in str(error) for words in WANTS_A_GPU):
        return "gpu"
    # Weights and data sets are the user's to fetch.
    wants_data = isinstance(error, (FileNotFoundError, ConnectionError)) or type(error).__name__ == "URLError"
    return "data" if wants_data else "failed"


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as listed:
        order = json.load(listed)
    limit = int(sys.argv[3])
    results = open(sys.argv[2], "a", encoding="utf-8")  # noqa: SIM115
    sys.argv = [""]
    sys.path[:1] = order["path"]
    for name, code in order["jobs"]:
        faulthandler.dump_traceback_later(limit, exit=True)
        result = {"kind": "imported", "error": "", "missing": ""}
        try:
            if code:
                exec(code, {})
            else:
                importlib.import_module(name)
        except BaseException as error:
            frames = [own for own in traceback.extract_tb(sys.exc_info()[2])[1:] if "importlib" not in own[0]]
            words = (str(error).strip().splitlines() or [""])[0]
            place = f" ({frames[-1][0]}:{frames[-1][1]})" if frames else ""
            missing = getattr(error, "name", "") if isinstance(error, ModuleNotFoundError) else ""
            result = {
                "kind": kind_of(error),
                "error": f"{type(error).__name__}: {words}{place}",
                "missing": missing or "",
            }
        print(json.dumps(result), file=results, flush=True)
    # A thread that some module has started must not keep this alive.
    os._exit(0)


main()
