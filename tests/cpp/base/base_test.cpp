#include <rapidcheck.h>

#include <atomic>
#include <cmath>
#include <cstdlib>

#include "base/base64.h"
#include "base/hash.h"
#include "base/random.h"
#include "base/threads.h"
#include "fs/retry_on_full_filesystem.h"
#include "numeric/objective.h"
#include "os/gpus.h"
#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

TEST(Json, RoundTripsAnyTextAndNumbers) {
  EXPECT_TRUE(rc::check([](const std::string& bytes, double real, std::int64_t integer) {
    const Value value = Value::Map{{"a", Value::List{bytes, real, integer, Value(), true}}};
    RC_ASSERT(to_json(value).find('\n') == std::string::npos);
    RC_ASSERT(parse_json(to_json(value)) == value);
    RC_ASSERT(from_base64(to_base64(bytes)) == bytes);
  }));
}

TEST(Json, KeepsFloatsApartFromIntegersAndTagsWhatJsonLacks) {
  const Value values = Value::List{1, 1.0, 1e300, std::nan(""), -HUGE_VAL, "\xff"};
  EXPECT_EQ(to_json(values),
            R"([1,1.0,1e+300,{"$float":"nan"},{"$float":"-inf"},{"$text":"/w=="}])");
  EXPECT_EQ(parse_json(to_json(values)), values);
}

TEST(Json, RefusesDeepNestingAndGarbage) {
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [] { parse_json(std::string(1'000'000, '[')); }),
              HasSubstr("nests deeper"));
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [] { parse_json("{\"a\": }"); }),
              HasSubstr("byte 7"));
}

TEST(Json, ASealCatchesEveryFlippedBit) {
  std::string json;
  append_sealed(json, Value::Map{{"a", 1}});
  ASSERT_TRUE(has_valid_seal(json));
  for (std::size_t bit = 0; bit < json.size() * 8; ++bit) {
    std::string flipped = json;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << (bit % 8)));
    EXPECT_FALSE(has_valid_seal(flipped)) << bit;
  }
}

TEST(Value, FindsNestedKeysAndPrefersAKeyWithASlash) {
  const Value value = parse_json(R"({"a": {"b": 1, "c/d": 2}, "a/b": 3})");
  EXPECT_EQ(*value.find_nested("a/b"), Value(3));
  EXPECT_EQ(*value.find_nested("a/c/d"), Value(2));
  EXPECT_EQ(value.find_nested("a/x"), nullptr);
}

TEST(Hash, InPiecesEqualsAtOnce) {
  std::string bytes;
  for (Random random(1); bytes.size() < 100'000;) bytes += static_cast<char>(random.bits());
  Hasher hasher;
  for (std::size_t at = 0; at < bytes.size(); at += 3001) hasher.update(bytes.substr(at, 3001));
  EXPECT_EQ(hasher.digest().hex(), hash_bytes(bytes).hex());
  EXPECT_EQ(hash_bytes("").hex(), "99aa06d3014798d86001c324468d497f");
}

TEST(Random, IsSplitMix64) { EXPECT_EQ(Random(0).bits(), 0xe220a8397b1dcdafULL); }

TEST(Score, RanksNonFiniteAndMissingBelowEveryNumberInBothModes) {
  for (const Mode mode : {Mode::kMax, Mode::kMin}) {
    for (const double infinity : {HUGE_VAL, -HUGE_VAL}) {
      EXPECT_EQ(Score(NAN, mode), Score(infinity, mode));
      EXPECT_LT(Score(NAN, mode), Score::allowing_infinite(infinity, mode));
      EXPECT_LT(Score(infinity, mode), Score(std::copysign(1e308, infinity), mode));
    }
    EXPECT_EQ(Score(NAN, mode), Score(std::nullopt, mode));
  }
  EXPECT_GT(Score(1, Mode::kMin), Score(2, Mode::kMin));
}

TEST(Threads, ParallelForRunsEachOnceAndRethrows) {
  std::atomic<std::size_t> sum = 0;
  parallel_for(1000, 4, [&](std::size_t i) { sum += i; });
  EXPECT_EQ(sum, 499'500);
  const auto fails = [](std::size_t i) {
    if (i == 7) refuse("seven");
  };
  EXPECT_EQ(message_of(ErrorKind::kInvalid, [&] { parallel_for(100, 4, fails); }), "seven");
}

TEST(Paths, OnlyPathsThatStayInsideAreContained) {
  EXPECT_TRUE(is_contained_path("a/..b/c"));
  for (const char* path : {"", "/a", "a/../b", "..", "a//b", "./a"}) {
    EXPECT_FALSE(is_contained_path(path)) << path;
  }
}

class MachineLimits : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                             "SLURM_STEP_ID", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_ON_NODE",
                             "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"}) {
      unsetenv(name);
    }
  }
  void TearDown() override {
    SetUp();
    remove_tree(local_filesystem(), root);
  }
  // Makes a processor and three of AMD's GPUs, the second of which belongs to another job.
  void put_amd_gpus() const {
    put("/dev/kfd", "");
    put("/kfd/0/properties", "cpu_cores_count 16\nsimd_count 0\ndrm_render_minor 0\n");
    for (const int node : {1, 2, 3}) {
      put(text("/kfd/{}/properties", node),
          text("simd_count 416\ndrm_render_minor {}\nhive_id 0\n", 127 + node));
      if (node != 2) put(text("/dev/dri/renderD{}", 127 + node), "");
    }
  }
  void put(const std::string& path, std::string_view contents) const {
    put_file(local_filesystem(), root + path, contents);
  }

  std::string root = text("{}waypost-{}", testing::TempDir(), fresh_entropy());
  KernelPaths paths{root + "/proc", root + "/cgroup", root + "/dev", root + "/kfd", root + "/smi"};
};

TEST_F(MachineLimits, ObeysTheTightestAncestorInCgroupV2) {
  put("/proc/self/cgroup", "0::/job/step\n");
  put("/cgroup/job/step/cpu.max", "max 100000\n");
  put("/cgroup/job/cpu.max", "150000 100000\n");
  put("/cgroup/job/step/memory.max", "2000000\n");
  put("/cgroup/job/memory.max", "1000000\n");
  EXPECT_EQ(allowed_cpus(paths), 1);
  EXPECT_EQ(allowed_memory_bytes(paths), 1'000'000);
}

TEST_F(MachineLimits, ObeysCgroupV1) {
  put("/proc/self/cgroup", "4:memory:/box\n1:cpu,cpuacct:/box\n");
  put("/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  put("/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  put("/cgroup/memory/box/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(allowed_cpus(paths), 1);
  EXPECT_EQ(allowed_memory_bytes(paths), 4096);
}

TEST_F(MachineLimits, CountsGpusUnlessTheEnvironmentNamesThem) {
  for (const char* name : {"/dev/nvidia2", "/dev/nvidia5", "/dev/nvidiactl", "/dev/nvidia-uvm"}) {
    put(name, "");
  }
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0", "1"));
  setenv("CUDA_VISIBLE_DEVICES", "3, GPU-ab,-1,4", 1);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("3", "GPU-ab"));
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_THAT(allowed_gpus(paths), IsEmpty());
}

TEST_F(MachineLimits, CountsAmdGpusAndObeysTheirVariables) {
  put_amd_gpus();
  EXPECT_EQ(gpu_vendor(paths), GpuVendor::kAmd);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0", "1"));
  setenv("ROCR_VISIBLE_DEVICES", "2,5,7", 1);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0", "1", "2"));
  setenv("CUDA_VISIBLE_DEVICES", "2,5,7", 1);  // As Slurm sets them.
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0", "1", "2"));
  setenv("CUDA_VISIBLE_DEVICES", "1", 1);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("1"));
  setenv("HIP_VISIBLE_DEVICES", "2,0", 1);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("2", "0"));
  EXPECT_EQ(Value(gpu_variables(GpuVendor::kAmd, ""))["HIP_VISIBLE_DEVICES"], "-1");
}

TEST_F(MachineLimits, PrefersAnNvidiaCardToTheProcessorsOwnGraphics) {
  put_amd_gpus();
  put("/dev/nvidia0", "");
  setenv("ROCR_VISIBLE_DEVICES", "0,1,2", 1);
  EXPECT_EQ(gpu_vendor(paths), GpuVendor::kNvidia);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0"));
}

TEST_F(MachineLimits, AsksWindowsForTheGpusOfWsl) {
  put("/dev/dxg", "");
  EXPECT_THAT(allowed_gpus(paths), IsEmpty());
  put("/smi", "#!/bin/sh\nprintf 'GPU 0: A (UUID: GPU-a)\\nGPU 1: B (UUID: GPU-b)\\n'\n");
  local_filesystem().set_mode(paths.wsl_nvidia_smi, 0755);
  EXPECT_THAT(allowed_gpus(paths), ElementsAre("0", "1"));
}

TEST_F(MachineLimits, ABatchScriptHasTheCpusOfAllItsTasks) {
  const std::size_t all = allowed_cpus(paths);
  setenv("SLURM_CPUS_PER_TASK", "1", 1);
  EXPECT_EQ(allowed_cpus(paths), all);
  setenv("SLURM_STEP_ID", "4294967290", 1);  // The shell of salloc.
  EXPECT_EQ(allowed_cpus(paths), all);
  setenv("SLURM_STEP_ID", "0", 1);
  EXPECT_EQ(allowed_cpus(paths), 1);
  setenv("SLURM_GPUS_ON_NODE", "3", 1);
  setenv("SLURM_MEM_PER_GPU", "10", 1);
  EXPECT_EQ(allowed_memory_bytes(paths), 30 << 20);
}

TEST(RetryOnFullFileSystem, GoesOnFromTheSameByteOnceThereIsFreeSpace) {
  MemoryFileSystem disk;
  int refusals = 0;
  int waits_left = 9;
  disk.before_change = [&](std::string_view call, const std::string& path) {
    if (call == "sync" || ++refusals % 3 != 0) fail_storage(call, path, ENOSPC);
    return true;
  };
  RetryOnFullFileSystem fs(disk, [&](const Error& /*error*/) { return waits_left-- > 0; });
  const std::unique_ptr<File> file = create_new(fs, "/file");
  file->append("0123456789");
  file->fill(std::to_array<std::string_view>({"abcdefgh", "ijklmnop"}));
  EXPECT_EQ(contents_of(disk, "/file"), "0123456789abcdefghijklmnop");
  EXPECT_THROW(file->sync(), Error);
  EXPECT_EQ(waits_left, 1);
  EXPECT_THROW(file->append("more"), Error);
}

}  // namespace
}  // namespace waypost
