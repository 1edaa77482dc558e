#include "retention/retention.h"

#include <rapidcheck.h>

#include <cmath>

#include "retention/overall_retention.h"
#include "support/support.h"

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

TEST(Retention, TheBestRemainInEveryOrder) {
  std::vector<int> scores = {0, 1, 2, 3, 4, 5, 6, 7};
  do {
    std::vector<RetentionEntry> kept;
    for (std::size_t id = 0; id < scores.size(); ++id) {
      kept.push_back({id, Score(scores[id], Mode::kMax)});
      const std::vector<Verdict> verdicts = plan_retention(kept, 4);
      for (std::size_t i = kept.size(); i-- > 0;) {
        if (verdicts[i] == Verdict::kDelete) kept.erase(kept.begin() + static_cast<int>(i));
      }
    }
    std::vector<int> best;
    for (const std::size_t i : best_entries(kept, 4)) best.push_back(scores[kept[i].id]);
    ASSERT_EQ(best, (std::vector{4, 5, 6, 7}));
  } while (std::ranges::next_permutation(scores).found);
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

using Key = OverallRetention::Key;

std::vector<Key> take_victims(OverallRetention& overall) {
  std::vector<Key> victims;
  while (const std::optional<Key> victim = overall.next_victim()) {
    victims.push_back(*victim);
    overall.erase(*victim);
  }
  return victims;
}

TEST(OverallRetention, TheEarlierSeriesWinsATieAndWithoutScoresTheLater) {
  for (const Score score : {Score(1, Mode::kMax), Score()}) {
    OverallRetention overall({.best_count = 1});
    overall.set({0, 0}, score, {}, RetentionClass::kUnwanted);
    overall.set({1, 0}, score, {}, RetentionClass::kUnwanted);
    EXPECT_THAT(take_victims(overall), ElementsAre(Key{score == Score() ? 0U : 1U, 0}));
  }
}

TEST(OverallRetention, ASharedFileCountsOnce) {
  OverallRetention overall({.max_bytes = 130});
  for (std::size_t id = 0; id < 4; ++id) {
    overall.set({0, id}, {}, {10, {{7, 100}}},
                id == 0 ? RetentionClass::kProtected : RetentionClass::kKept);
  }
  EXPECT_THAT(take_victims(overall), ElementsAre(Key{0, 1}));
  EXPECT_EQ(overall.protected_bytes(), 110);
}

TEST(OverallRetention, AgreesWithWorkingItOutAnewAfterEachChange) {
  EXPECT_TRUE(rc::check([] {
    const std::size_t count = *rc::gen::inRange<std::size_t>(0, 4);
    const std::size_t room = *rc::gen::inRange<std::size_t>(1, 9);
    OverallRetention overall({count, room});
    std::map<std::size_t, RetentionClass, std::greater<>> model;  // The id is also the score.
    for (int change = 0; change < 40; ++change) {
      const std::size_t id = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 12));
      model[id] = static_cast<RetentionClass>(*rc::gen::element(0, 1, 2, 2));
      overall.set({id % 3, id}, Score(static_cast<double>(id), Mode::kMax), {1}, model[id]);

      std::set<std::size_t> expected;
      std::size_t place = 0;
      for (const auto& [each, retention_class] : model) {
        if (place++ >= count && retention_class == RetentionClass::kUnwanted) expected.insert(each);
      }
      for (auto it = model.rbegin(); it != model.rend(); ++it) {
        const bool over = model.size() - expected.size() > room;
        if (over && it->second != RetentionClass::kProtected) expected.insert(it->first);
      }
      std::set<std::size_t> victims;
      for (const Key& victim : take_victims(overall)) victims.insert(victim.id);
      RC_ASSERT(victims == expected);
      for (const std::size_t victim : victims) model.erase(victim);
    }
  }));
}

}  // namespace
}  // namespace waypost
