"""How tools/common.sh sizes a build, on a made-up host of 16 cores."""

import os
import subprocess
import unittest

from scratch import ROOT, ScratchTest

GIB = 1 << 30


class Jobs(ScratchTest):
    def jobs(self, function: str = "allowed_jobs", **environment: str) -> int:
        nproc = self.program("bin/nproc", "echo 16")
        script = f'set -euo pipefail; source "$1"; {function} "$2"'
        command = ["bash", "-c", script, "-", ROOT / "tools/common.sh", self.folder]
        environment["PATH"] = f"{nproc.parent}:{os.environ['PATH']}"
        return int(subprocess.check_output(command, env=environment))

    def limit(self, file: str, value: int | str) -> None:
        self.write(f"sys/fs/cgroup/{file}", f"{value}\n")

    def test_a_host_without_control_groups_uses_every_core(self) -> None:
        self.assertEqual(self.jobs(), 16)

    def test_v2_limits_processor_time_and_memory(self) -> None:
        self.write("proc/self/cgroup", "0::/\n")
        self.limit("cpu.max", "max 100000")
        self.limit("memory.max", "max")
        self.assertEqual(self.jobs(), 16)
        self.limit("cpu.max", "600000 100000")
        self.assertEqual(self.jobs(), 6)
        self.limit("memory.max", 9 * GIB)
        self.assertEqual(self.jobs(), 4)

    def test_v1_limits_processor_time_and_memory(self) -> None:
        self.write("proc/self/cgroup", "4:memory:/job\n2:cpu,cpuacct:/job\n0::/\n")
        self.limit("cpu,cpuacct/job/cpu.cfs_period_us", 50000)
        self.limit("cpu,cpuacct/job/cpu.cfs_quota_us", -1)
        self.limit("memory/job/memory.limit_in_bytes", 9223372036854771712)
        self.assertEqual(self.jobs(), 16)
        self.limit("cpu,cpuacct/job/cpu.cfs_quota_us", 250000)
        self.assertEqual(self.jobs(), 5)
        self.limit("memory/job/memory.limit_in_bytes", 6 * GIB)
        self.assertEqual(self.jobs(), 3)

    def test_a_parents_limit_binds_and_a_siblings_does_not(self) -> None:
        self.write("proc/self/cgroup", "0::/batch/job/step\n")
        self.limit("batch/job/step/memory.max", "max")
        self.limit("batch/memory.max", 8 * GIB)
        self.limit("batch/other/memory.max", 2 * GIB)
        self.assertEqual(self.jobs(), 4)

    def test_a_container_sees_its_group_at_the_top_of_the_mount(self) -> None:
        self.write("proc/self/cgroup", "4:memory:/docker/0123\n")
        self.limit("memory/memory.limit_in_bytes", 4 * GIB)
        self.assertEqual(self.jobs(), 2)

    def test_there_is_always_one_job(self) -> None:
        self.write("proc/self/cgroup", "0::/\n")
        self.limit("cpu.max", "50000 100000")
        self.assertEqual(self.jobs(), 1)

    def test_free_memory_limits_only_the_cautious_count(self) -> None:
        self.write("proc/meminfo", f"MemAvailable: {5 * GIB // 1024} kB\n")
        self.assertEqual((self.jobs(), self.jobs("job_count")), (16, 2))

    def test_the_caller_may_choose(self) -> None:
        self.assertEqual(self.jobs(CMAKE_BUILD_PARALLEL_LEVEL="3"), 3)


if __name__ == "__main__":
    unittest.main()
