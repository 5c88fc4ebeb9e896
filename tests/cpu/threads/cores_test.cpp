#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "cairnn/cpu/device.h"
#include "support/files.h"

namespace cairnn::cpu {
namespace {

using testing::write_file;

TEST(Cores, FollowTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(allowed_cores(), 1);
  }).join();
}

TEST(Cores, TheTightestAncestorLimitsAVersion2Cgroup) {
  const testing::TempDir root;
  write_file(root / "proc/self/cgroup", "0::/jobs/7/step\n");
  write_file(root / "proc/self/mountinfo",
             "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
             "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  write_file(root / "sys/fs/cgroup/jobs/7/step/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_quota(root.path()), std::nullopt);
  write_file(root / "sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write_file(root / "sys/fs/cgroup/jobs/7/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_quota(root.path()), 2.5);
}

TEST(Cores, AContainerSeesItsVersion1CgroupAtTheMountPoint) {
  const testing::TempDir root;
  write_file(root / "proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  write_file(root / "proc/self/mountinfo",
             "31 22 0:27 /docker/abc /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_quota(root.path()), std::nullopt);
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "75000\n");
  EXPECT_EQ(cgroup_quota(root.path()), 1.5);
}

TEST(Cores, HaveNoQuotaWithoutCgroups) {
  EXPECT_EQ(cgroup_quota(testing::TempDir().path()), std::nullopt);
}

}  // namespace
}  // namespace cairnn::cpu
