"""The memory that Linux's control groups leave a process, as in a container or a Slurm job."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_USAGE = ("memory.current", "memory.usage_in_bytes")


def free_bytes(process: Path = Path("/proc/self"), machine: Path = Path("/proc/meminfo")) -> int:
    """On Linux: the least that the machine, the process's cgroup or one above it has left."""
    left = [1024 * _field(machine, "MemAvailable:")]
    for folder in _memory_groups(process):
        left += [limit - _used(folder) for limit in _numbers(folder, _LIMITS)]
    return max(0, min(left))


def _memory_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's own group and of its parents, in cgroups v1 and v2."""
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = PurePosixPath(group)
        elif "memory" in controllers.split(","):
            own["cgroup"] = PurePosixPath(group)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        (root, folder), kind = mount.split()[3:5], system.split()[0]
        # A container is shown only the part of the tree from `root` down.
        if kind in own and own[kind].is_relative_to(root):
            inside = own[kind].relative_to(root)
            yield from (Path(folder, level) for level in (inside, *inside.parents))


def _used(folder: Path) -> int:
    """Without the cache of files, which gives way. In v1, only the totals count the children."""
    stat = folder / "memory.stat"
    lists = ("active_file", "inactive_file")
    cache = sum(_field(stat, f"total_{name}") or _field(stat, name) for name in lists)
    return max(0, sum(_numbers(folder, _USAGE)) - cache)


def _numbers(folder: Path, names: tuple[str, ...]) -> list[int]:
    """Of those files that exist and do not say `max`."""
    return [int(line) for name in names for line in _lines(folder / name) if line.isdigit()]


def _field(file: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+(\d+)", "\n".join(_lines(file)), re.MULTILINE)
    return int(found[1]) if found else 0


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # each version has its own files, and a parent's may be closed to us
        return []
