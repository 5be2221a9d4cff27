"""The cores and the memory that this process may use, in a container too."""

import os
from functools import cache
from pathlib import Path

import joblib

# The container's limit under cgroups version 2 and version 1.
_MEMORY_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")


@cache
def get_core_count() -> int:
    """Returns the number of cores within the CPU affinity and the container's CPU quota."""
    return joblib.cpu_count()


def get_memory_bytes(cgroup_directory: Path = Path("/sys/fs/cgroup")) -> int:
    """Returns the machine's memory or, if it is lower, the limit in `cgroup_directory`."""
    paths = (cgroup_directory / name for name in _MEMORY_LIMIT_FILES)
    limits = [path.read_text().strip() for path in paths if path.exists()]
    machine_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([machine_bytes, *(int(limit) for limit in limits if limit != "max")])
