"""First on PYTHONPATH under `rawguard run`, so that each Python process it starts is watched too.

Any interpreter may run this file, so it keeps to old syntax and does not expect rawguard to be installed.
"""

import atexit
import importlib
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def _join() -> None:
    loaded = set(sys.modules)
    # The folder above rawguard may be another interpreter's site-packages, so it does not stay on the path.
    sys.path.insert(0, os.path.normpath(os.path.join(_HERE, *[os.pardir] * 3)))
    try:
        importlib.import_module("rawguard")
    finally:
        del sys.path[0]
    importlib.import_module("rawguard.watch.watchers").join()
    if not sys.flags.safe_path:
        imports = importlib.import_module("rawguard.watch.session.imports")
        imports.forget_shadowed(set(sys.modules) - loaded, imports.first_folder(sys.argv[0]))


def _fail_if_cuda_is_loaded() -> None:
    """Add a failure to the run's log, as `faults.fail` would in a Python that could import it."""
    if any(name in sys.modules for name in ("torch", "cupy", "triton", "numba.cuda", "jax")):
        import json

        text = sys.executable + " was not watched: it is older than Python 3.11"
        path = json.loads(os.environ["RAWGUARD_RUN"])[1][0]
        with open(path, "a") as log:
            log.write(json.dumps(["failure", text, "error: " + text]) + "\n")


try:
    _run_the_hidden_sitecustomize()
finally:
    if os.environ.get("RAWGUARD_RUN"):
        _join() if sys.hexversion >= 0x030B0000 else atexit.register(_fail_if_cuda_is_loaded)
