"""First on PYTHONPATH under `rawguard run`, so that each Python process it starts is watched too.

Any interpreter may run this file, so it keeps to old syntax and does not expect rawguard to be installed.
"""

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
    importlib.import_module("rawguard.watch.session").join()
    if not sys.flags.safe_path:
        imports = importlib.import_module("rawguard.watch.imports")
        imports.forget_shadowed(set(sys.modules) - loaded, imports.first_folder(sys.argv[0]))


try:
    _run_the_hidden_sitecustomize()
finally:
    if "RAWGUARD_RUN" in os.environ and sys.hexversion >= 0x030B0000:
        _join()
