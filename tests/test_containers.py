import pytest

from torchpace._util import limits
from torchpace.machine.hardware import system_memory

MB = 10**6
VERSIONS = {
    "0::/pod/own": {
        "pod/cpu.max": "150000 100000",
        "pod/own/cpu.max": "max 100000",
        "pod/own/memory.max": 100 * MB,
        "pod/own/memory.current": 70 * MB,
        "pod/own/memory.stat": f"anon 1\nactive_file {5 * MB}\ninactive_file {15 * MB}",
    },
    "4:cpu,cpuacct:/\n3:memory:/outside": {
        "cpu/cpu.cfs_quota_us": 150000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 100 * MB,
        "memory/memory.usage_in_bytes": 70 * MB,
        "memory/memory.stat": f"total_inactive_file {20 * MB}",
    },
}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {**files, "membership": membership}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    return write


@pytest.mark.parametrize("membership", VERSIONS, ids=["version 2", "version 1"])
def test_the_limits_are_those_of_the_container(contain, membership):
    contain(membership, VERSIONS[membership])
    assert limits.usable_cores(64) == 1
    assert system_memory() == (50 * MB, 100 * MB)


def test_without_limits_they_are_the_hosts(contain):
    contain("0::/", {"cpu.max": "max 100000", "memory.max": "max", "memory.current": 1})
    assert limits.usable_cores(64) == 64
    assert not list(limits.memory_limits()) and not limits.oom_kills_cgroup()
