"""Run a function on the threads that are already running, for state that only a thread itself can set."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from ctypes import c_int, c_void_p, py_object

# This is a `Py_tracefunc`, which calls the object that is registered with it.
_CALL = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int, c_void_p)(lambda call, *_: call() or 0)


def on_each_other(action: Callable[[], object]) -> None:
    """Have each other thread call `action` once, as soon as it next calls or leaves a function."""
    if threading.active_count() == 1:
        return

    def profile(*_: object) -> None:
        sys.setprofile(threading.getprofile())
        action()

    if sys.version_info >= (3, 12):
        own = sys.getprofile()
        sys._setprofileallthreads(profile)
        sys.setprofile(own)
    else:
        _profile_other_threads(profile)


def _profile_other_threads(profile: Callable[[], None]) -> None:
    """Do through the C API what Python 3.12 does in `sys._setprofileallthreads`."""
    python = ctypes.PyDLL(None)
    python.PyInterpreterState_Get.restype = python.PyInterpreterState_ThreadHead.restype = c_void_p
    python.PyThreadState_Get.restype = python.PyThreadState_Next.restype = c_void_p
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)  # No thread may end while the list is walked.
    try:
        thread = python.PyInterpreterState_ThreadHead(c_void_p(python.PyInterpreterState_Get()))
        while thread:
            if thread != python.PyThreadState_Get():
                python._PyEval_SetProfile(c_void_p(thread), _CALL, py_object(profile))
            thread = python.PyThreadState_Next(c_void_p(thread))
    finally:
        sys.setswitchinterval(interval)
