"""Gives freed memory back to the system."""

import ctypes
import gc


def release_memory() -> None:
    # The threshold counts objects, and a dead connection is few objects but a big buffer.
    gc.collect()
    # glibc would keep the freed buffers of the largest catch-up for ever.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
