"""Peak memory, measured the same way for every program, and the allocator setting that suits PyTorch."""

import ctypes
import platform
import resource
import sys


def peak_rss(usage: resource.struct_rusage | None = None) -> int:
    """In bytes, of this process unless `usage` is another's."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def keep_freed_memory() -> None:
    """Otherwise glibc unmaps large tensors, and each step faults them in again. Read the peak before calling this."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
