#include "fuzz.h"
#include "support/support.h"

namespace waypost {
namespace {

class Fuzz : public testing::TestWithParam<std::size_t> {
 protected:
  void SetUp() override {
    const std::string folder = join_path(WAYPOST_CORPUS, target.name);
    for (const std::string& name : local_filesystem().list(folder)) {
      corpus.emplace_back(name, contents_of(local_filesystem(), join_path(folder, name)));
    }
    ASSERT_FALSE(corpus.empty()) << folder;
  }

  const fuzz::Target& target = fuzz::kTargets.at(GetParam());
  std::vector<std::pair<std::string, std::string>> corpus;
};

TEST_P(Fuzz, SeedsAndEarlierCrashersPass) {
  for (const auto& file : corpus) EXPECT_NO_THROW(target.run(file.second)) << file.first;
}

TEST_P(Fuzz, MutationsPass) {
  const std::size_t count = count_from_environment("WAYPOST_MUTATIONS", 300);
  Random random(1);
  for (std::size_t i = 0; i < count; ++i) {
    std::string input = corpus[random.below(corpus.size())].second;
    for (std::uint64_t left = 1 + random.below(3); left > 0; --left) {
      input = fuzz::mutate(input, random);
    }
    ASSERT_NO_THROW(target.run(input)) << input;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Fuzz, testing::Range(std::size_t{0}, fuzz::kTargets.size()),
                         [](const auto& each) {
                           return std::string(fuzz::kTargets.at(each.param).name);
                         });

}  // namespace
}  // namespace waypost
