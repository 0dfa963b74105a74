"""Peak memory, measured the same way for every program, and the allocator setting that suits PyTorch."""

import ctypes
import platform
import sys

RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_rss() -> int:
    """In bytes, of this process. Windows does not say."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def keep_freed_memory() -> None:
    """Otherwise glibc unmaps large tensors, and each step faults them in again. Read the peak before calling this."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
