"""Why a call of C stopped, as the exception that Python raises for it."""

import ctypes
import threading

from gradsmith._compiler.ir.primitives import SizeChanged

_BAD_INDEX, _BAD_VALUE, _BAD_SIZE, _NO_MEMORY = range(1, 5)  # As in c/control.h.
_noted = threading.local()


def note(error: BaseException) -> None:
    """Keeps what Python code raised while C was calling it."""
    _noted.error = error


def failure() -> BaseException:
    """What the call that has just failed in this thread found. An interrupt is raised from here."""
    loaded = ctypes.PyDLL(None)  # If two compilers have built the library, all code uses the first.
    loaded.gs_raise_interrupt()
    loaded.gs_failure.restype = ctypes.POINTER(ctypes.c_int64)
    reason, index, extent = loaded.gs_failure()[:3]
    if reason == _BAD_INDEX:
        return IndexError(f"index {index} is out of bounds for an axis of size {extent}")
    if reason == _BAD_VALUE:
        return ValueError("an operator or a condition does not accept these values")
    if reason == _BAD_SIZE:
        return SizeChanged("a size that depends on values is not as the trace assumed")
    if reason == _NO_MEMORY:
        return MemoryError("there is no memory for the steps of a compiled loop")
    # Only a signal can stop Python code before it is able to note its error.
    error: BaseException = vars(_noted).pop("error", KeyboardInterrupt())
    return error
