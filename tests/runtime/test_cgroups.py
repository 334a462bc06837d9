"""Free memory, on made-up /proc and /sys trees."""

import sys

import pytest

from bench.runtime.cgroups import free_bytes

GIB = 2**30
V1 = "cgroup cgroup rw,memory", "memory.limit_in_bytes", "memory.usage_in_bytes", 2**63 - 4096
V2 = "cgroup2 cgroup2 rw", "memory.max", "memory.current", "max"


def free(tmp_path, version, own, groups, root="/"):
    """In GiB, on a machine with 500. `groups` has the limit, use and file cache of each folder."""
    system, limit_file, usage_file, unlimited = version
    controller, total = ("7:memory", "total_") if version is V1 else ("0:", "")
    (tmp_path / "meminfo").write_text(f"MemFree: 1 kB\nMemAvailable:  {500 * 2**20} kB\n")
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/elsewhere\n{controller}:{own}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"31 20 0:27 {root} {tmp_path}/sys rw shared:9 - {system}\n"
    )
    for name, (limit, used, cache) in groups.items():
        folder = tmp_path / "sys" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / limit_file).write_text(f"{unlimited if limit is None else limit * GIB}\n")
        (folder / usage_file).write_text(f"{used * GIB}\n")
        (folder / "memory.stat").write_text(f"anon 5\n{total}inactive_file {cache * GIB}\n")
    return free_bytes(tmp_path, tmp_path / "meminfo") / GIB


@pytest.mark.parametrize("version", [V1, V2])
@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"slurm/job_7": (32, 10, 0), "slurm/job_7/step_0": (None, 2, 0)}, 22),
        ({"slurm/job_7": (32, 10, 0), "slurm/job_7/step_0": (8, 2, 0)}, 6),
        ({"slurm": (64, 61, 0), "slurm/job_7": (32, 10, 0)}, 3),
        ({"slurm/job_7": (32, 31, 20)}, 21),
        ({"slurm/job_7": (32, 33, 0)}, 0),
        ({"slurm/job_7": (900, 1, 0), "slurm/job_8": (1, 0, 0)}, 500),
    ],
)
def test_the_tightest_group_from_the_process_upwards_counts(tmp_path, version, groups, expected):
    assert free(tmp_path, version, "/slurm/job_7/step_0", groups) == expected


@pytest.mark.parametrize("version", [V1, V2])
@pytest.mark.parametrize("root", ["/", "/docker/abc"])
def test_a_container_sees_its_own_group_at_the_top(tmp_path, version, root):
    assert free(tmp_path, version, root, {"": (4, 1, 0)}, root) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_this_machine_has_some_memory_left_with_or_without_cgroups(tmp_path):
    assert free_bytes() > 2**20 and free_bytes(tmp_path) > 2**20
