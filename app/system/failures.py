"""Turns an unexpected exception into a message with a remedy."""

import errno
import traceback
from pathlib import Path

from ..protocol.errors import LOG, DraftscopeError
from .limits import process_limit


def explained(error: Exception) -> DraftscopeError:
    if isinstance(error, DraftscopeError):
        return error
    LOG.debug("Unexpected error", exc_info=error)
    limit, code = process_limit(), getattr(error, "errno", None)
    is_unmapped = isinstance(error, ImportError) and "failed to map segment" in str(error)
    if isinstance(error, MemoryError) or code == errno.ENOMEM or (limit and is_unmapped):
        return DraftscopeError(f"Memory ran out. {limit or 'Close other programs and try again.'}")
    if code == errno.EMFILE:
        return DraftscopeError("Too many files are open. Raise `ulimit -n`.")
    if isinstance(error, OSError) and code:
        return DraftscopeError(f"{error}. Check the path, its permissions and the free disk space.")
    # A memory limit can cause almost any error, such as a thread that cannot start, so name it.
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = f"{type(error).__name__} at {Path(frame.f_code.co_filename).name}:{line}"
    return DraftscopeError(f"Something went wrong: {error} ({place}). {limit or 'Try again.'}")
