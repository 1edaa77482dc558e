#include <rapidcheck.h>

#include "support/memory_filesystem.h"
#include "support/support.h"
#include "tensorflow/relocation.h"
#include "tensorflow/state_file.h"

namespace waypost {
namespace {

class Relocating : public testing::Test {
 protected:
  void put(const std::string& name, std::string_view contents = "") {
    make_directories(fs_, parent_path("/new/" + name));
    replace_file(fs_, "/new/" + name, contents, Durability::kCached);
  }

  std::string relocated(PathStyle style, const std::string& name = "checkpoint") {
    relocate_tensorflow_states(fs_, "/new", style);
    return *read_file(fs_, "/new/" + name, SIZE_MAX);
  }

 private:
  MemoryFileSystem fs_;
};

TEST_F(Relocating, DropsWhatIsGoneAndAddsWhatIsUnlisted) {
  for (const char* name : {"model.ckpt-5.index", "model.ckpt-20.meta", "other.ckpt-1.index"})
    put(name);
  put("checkpoint", R"(model_checkpoint_path: "/old/model.ckpt-20"
all_model_checkpoint_paths: "/old/model.ckpt-10"
all_model_checkpoint_paths: "/old/model.ckpt-20")");
  const std::string expected = R"(model_checkpoint_path: "/new/model.ckpt-20"
all_model_checkpoint_paths: "/new/model.ckpt-5"
all_model_checkpoint_paths: "/new/model.ckpt-20"
all_model_checkpoint_timestamps: 0.0
all_model_checkpoint_timestamps: 0.0
)";
  EXPECT_EQ(relocated(PathStyle::kAbsolute), expected);
  EXPECT_EQ(relocated(PathStyle::kAbsolute), expected);
  EXPECT_THAT(relocated(PathStyle::kRelative), testing::Not(HasSubstr("/")));
}

TEST_F(Relocating, KeepsFamiliesApartTheLastOfDuplicatesAndTimestamps) {
  for (const char* name : {"a.ckpt-1.index", "a.ckpt-2.index", "model.ckpt-3.index"}) put(name);
  put("checkpoint_a", R"(all_model_checkpoint_paths: ["x/a.ckpt-2", 'a.ckpt-1', "C:\\y\\a.ckpt-2"]
all_model_checkpoint_timestamps: [1, 2.5, 3e2f] model_checkpoint_path: "a.ckpt-2")");
  EXPECT_EQ(relocated(PathStyle::kRelative, "checkpoint_a"), R"(model_checkpoint_path: "a.ckpt-2"
all_model_checkpoint_paths: "a.ckpt-1"
all_model_checkpoint_paths: "a.ckpt-2"
all_model_checkpoint_timestamps: 2.5
all_model_checkpoint_timestamps: 300.0
last_preserved_timestamp: 300.0
)");
}

TEST_F(Relocating, FollowsNestedStatesAndRefusesOnlyATopOneWithoutItsData) {
  put("inner/weights/ckpt-1.index");
  put("inner/checkpoint", R"(model_checkpoint_path: "/old/inner/weights/ckpt-1")");
  EXPECT_THAT(relocated(PathStyle::kAbsolute, "inner/checkpoint"),
              HasSubstr("\"/new/inner/weights/ckpt-1\""));
  const std::string dangling = R"(model_checkpoint_path: "/old/gone")";
  put("inner/checkpoint", dangling);
  EXPECT_EQ(relocated(PathStyle::kAbsolute, "inner/checkpoint"), dangling);
  put("checkpoint", dangling);
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [&] { relocated(PathStyle::kRelative); }),
              HasSubstr("/old/gone"));
}

TEST(TensorFlowState, ReadsTheWholeTextFormat) {
  const auto state = TensorFlowState::parse(
      "\xEF\xBB\xBF# A comment: \"\r\nlast_preserved_timestamp : 1.5; # More\r\n"
      R"(model_checkpoint_path:'caf\303\251 ' "é\x41\u00e9\ud83d\ude00\'\"\\\n#")"
      "\r\nall_model_checkpoint_paths: [],");
  ASSERT_TRUE(state);
  EXPECT_EQ(state->newest, "café éAé😀'\"\\\n#");
  EXPECT_EQ(state->last_preserved, 1.5);
  for (const char* other :
       {"", "epoch: 3", "model_checkpoint_path: \"\"", "model_checkpoint_path: a",
        "model_checkpoint_path: \"a", "model_checkpoint_path: \"a\" x: 1",
        R"(model_checkpoint_path: "\q")", "PK\x03\x04"}) {
    EXPECT_FALSE(TensorFlowState::parse(other)) << other;
  }
}

TEST(TensorFlowState, GivesBackAnyPathAndSurvivesAnyCut) {
  EXPECT_TRUE(rc::check([](const std::string& path, std::int32_t time) {
    const std::string encoded = TensorFlowState{"/" + path, {path}, {time / 8.0}, 1}.encode();
    const TensorFlowState state = TensorFlowState::parse(encoded).value();
    RC_ASSERT(state.newest == "/" + path && state.prefixes.at(0) == path);
    RC_ASSERT(state.timestamps.at(0) == time / 8.0);
    for (std::size_t size = 0; size < encoded.size(); ++size) {
      const auto cut = TensorFlowState::parse(encoded.substr(0, size));
      if (cut) RC_ASSERT(cut->newest == state.newest);
    }
  }));
}

}  // namespace
}  // namespace waypost
