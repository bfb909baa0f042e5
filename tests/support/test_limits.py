"""The limits of a batch job or a container, on a mock of the kernel's files."""

import sys

import proclimits
import pytest

import rxnlang
from rxnlang.support import processors
from rxnlang.support.memory import free_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

LIMIT, USED = 3 * 10**8, 10**8
# As under Slurm, the limits are on the job, and the process is in a step below it.
VERSION_1 = {
    "memory/job/memory.limit_in_bytes": LIMIT,
    "memory/job/memory.usage_in_bytes": USED,
    "memory/job/memory.stat": "total_inactive_file 0",
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
    "memory/job/step/memory.usage_in_bytes": USED,
    "memory/job/step/memory.stat": "total_inactive_file 0",
    "cpu/job/cpu.cfs_quota_us": 50_000,
    "cpu/job/cpu.cfs_period_us": 100_000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100_000,
}
VERSION_2 = {
    "all/cgroup.controllers": "cpu memory",
    "all/job/memory.max": LIMIT,
    "all/job/memory.current": USED,
    "all/job/memory.stat": "inactive_file 0",
    "all/job/cpu.max": "50000 100000",
    "all/job/step/memory.max": "max",
    "all/job/step/memory.current": USED,
    "all/job/step/memory.stat": "inactive_file 0",
    "all/job/step/cpu.max": "max 100000",
}


@pytest.fixture(params=["version 1", "version 2"])
def batch_job(request, tmp_path, monkeypatch):
    if request.param == "version 1":
        mounts = [f"{tmp_path}/{key} rw - cgroup cgroup rw,{key}" for key in ("memory", "cpu")]
        files = VERSION_1 | {"cgroup": "2:memory:/job/step\n1:cpu:/job/step"}
    else:
        mounts = [f"{tmp_path}/all rw - cgroup2 cgroup2 rw"]
        files = VERSION_2 | {"cgroup": "0::/job/step"}
    files["mountinfo"] = "\n".join(f"3{k} 1 0:3{k} / {line}" for k, line in enumerate(mounts))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    monkeypatch.setattr(processors, "_quota", processors._quota.__wrapped__)
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


@pytest.mark.usefixtures("batch_job")
def test_a_limit_on_the_job_holds_for_its_step():
    assert free_memory() == LIMIT - USED
    assert processors.usable_processors() == 1
    with pytest.raises(rxnlang.RxnError, match="memory"):
        rxnlang.parse("x -> x+1 @ 1").simulate(1, 500_000)
