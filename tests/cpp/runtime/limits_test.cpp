#include "os/limits.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace waypost {
namespace {

// Stands for the kernel's files of a process in the cgroup /job.
class CgroupLimits : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(root.data()), nullptr);
    paths = {.proc = root + "/proc", .cgroup = root + "/cgroup"};
    put("proc/self/cgroup", "0::/job\n");
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void put(const std::string& name, std::string_view contents) const {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents;
  }

  std::string root = testing::TempDir() + "limits-XXXXXX";
  KernelPaths paths;
};

TEST_F(CgroupLimits, NamesPidsMaxOnlyForAFailedStart) {
  put("cgroup/job/pids.max", "64\n");
  const std::string advice = limit_advice("RuntimeError: can't start new thread", paths);
  EXPECT_THAT(advice, testing::HasSubstr("64 processes and threads in the cgroup"));
  EXPECT_EQ(limit_advice("can't start new thread " + advice, paths), "");
  EXPECT_EQ(limit_advice("flock: Resource temporarily unavailable", paths), "");
}

TEST_F(CgroupLimits, ExplainsEachNewMemoryKillOnce) {
  put("cgroup/job/memory.max", "1048576\n");
  put("cgroup/job/memory.events", "oom 3\noom_kill 2\n");
  MemoryKillWatch watch(paths);
  EXPECT_EQ(watch.advice("was killed by SIGKILL"), "");
  put("cgroup/job/memory.events", "oom 4\noom_kill 3\n");
  EXPECT_EQ(watch.advice("ValueError: bad lr"), "");
  EXPECT_THAT(watch.advice("DataLoader worker (pid 7) is killed by signal: Killed."),
              testing::HasSubstr("memory.max"));
  EXPECT_EQ(watch.advice("was killed by SIGKILL"), "");
}

}  // namespace
}  // namespace waypost
