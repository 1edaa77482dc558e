#include "store/retention.h"

#include <cmath>

#include "support.h"

namespace waypost {
namespace {

using Scores = std::vector<std::optional<double>>;

// Saves checkpoints a, b, c... and describes each step as "best list/deleted".
std::string steps(std::optional<std::size_t> keep, const Scores& scores, Mode mode = Mode::kMax) {
  std::vector<RetentionEntry> kept;
  std::vector<std::string> described;
  const auto name = [](const RetentionEntry& entry) { return static_cast<char>('a' + entry.id); };
  for (const std::optional<double>& score : scores) {
    kept.push_back({described.size(), Score(score, mode)});
    const std::vector<Verdict> verdicts = plan_retention(kept, keep);
    std::string deleted;
    std::vector<RetentionEntry> survivors;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (verdicts[i] == Verdict::kDelete) {
        deleted += name(kept[i]);
      } else {
        survivors.push_back(kept[i]);
      }
    }
    kept = survivors;
    std::string best;
    for (const std::size_t i : best_entries(kept, keep)) best += name(kept[i]);
    described.push_back(text("{}/{}", best, deleted));
  }
  return join(described, " ");
}

TEST(Retention, KeepsTheBestAndTheNewest) {
  EXPECT_EQ(steps(2, {0, 1, 2}), "a/ ab/ bc/a");
  EXPECT_EQ(steps(2, {3, 2, 1, 0}), "a/ ba/ ba/ ba/c");
  EXPECT_EQ(steps(2, {0, 1, 2, 3}, Mode::kMin), "a/ ba/ ba/ ba/c");
  EXPECT_EQ(steps(std::nullopt, {1, 0, 2}), "a/ ba/ bac/");
}

TEST(Retention, TheNewerWinsATie) { EXPECT_EQ(steps(2, {1, 1, 1}), "a/ ab/ bc/a"); }

TEST(Retention, NanRanksLast) {
  EXPECT_EQ(steps(2, {NAN, NAN, NAN, NAN}), "a/ ab/ bc/a cd/b");
  EXPECT_EQ(steps(2, {NAN, NAN, 0}), "a/ ab/ bc/a");
  EXPECT_EQ(steps(2, {NAN, 0, NAN}), "a/ ab/ cb/a");
  EXPECT_EQ(steps(2, {0, NAN, NAN}), "a/ ba/ ca/b");
  EXPECT_EQ(steps(1, {-INFINITY, NAN, NAN}), "a/ a/ a/b");
}

TEST(Retention, AMissingScoreNeverEvictsARealOne) {
  EXPECT_EQ(steps(1, {5, std::nullopt, 6, 1}), "a/ a/ c/ab c/");
  EXPECT_EQ(steps(1, {5, std::nullopt, 1, 0}, Mode::kMin), "a/ a/ c/ab d/c");
}

TEST(Retention, GivesAReasonForEach) {
  const std::vector<RetentionEntry> entries = {{0, Score(0, Mode::kMax), true},
                                               {1, Score(9, Mode::kMax)},
                                               {2, Score(5, Mode::kMax)},
                                               {3, Score(1, Mode::kMax)}};
  EXPECT_THAT(plan_retention(entries, 1), ElementsAre(Verdict::kInUse, Verdict::kAmongBest,
                                                      Verdict::kDelete, Verdict::kNewest));
}

}  // namespace
}  // namespace waypost
