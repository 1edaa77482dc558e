#include <rapidcheck.h>

#include <cmath>

#include "retention/planner.h"
#include "support/support.h"

namespace waypost {
namespace {

std::vector<Verdict> judge_series(std::span<const RetentionEntry> entries,
                                  const SeriesRules& rules) {
  const SeriesIndex index(rules, entries);
  std::vector<Verdict> verdicts;
  verdicts.reserve(entries.size());
  for (const RetentionEntry& entry : entries) verdicts.push_back(index.verdict(entry.id));
  return verdicts;
}

using Scores = std::vector<std::optional<double>>;

// Saves checkpoints a, b, c... and describes each step as "best list/deleted".
std::string steps(std::optional<std::size_t> keep, const Scores& scores, Mode mode = Mode::kMax) {
  std::vector<RetentionEntry> kept;
  std::vector<std::string> described;
  const auto name = [](const RetentionEntry& entry) { return static_cast<char>('a' + entry.id); };
  for (const std::optional<double>& score : scores) {
    kept.push_back({described.size(), Score(score, mode)});
    const std::vector<Verdict> verdicts = judge_series(kept, {.num_to_keep = keep});
    std::string deleted;
    std::vector<RetentionEntry> survivors;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (verdicts[i] == Verdict::kNotKept) {
        deleted += name(kept[i]);
      } else {
        survivors.push_back(kept[i]);
      }
    }
    kept = survivors;
    std::string best;
    for (const std::size_t i : best_and_pinned(kept, keep)) best += name(kept[i]);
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
      const std::vector<Verdict> verdicts = judge_series(kept, {.num_to_keep = 4});
      for (std::size_t i = kept.size(); i-- > 0;) {
        if (verdicts[i] == Verdict::kNotKept) kept.erase(kept.begin() + static_cast<int>(i));
      }
    }
    std::vector<int> best;
    for (const std::size_t i : best_and_pinned(kept, 4)) best.push_back(scores[kept[i].id]);
    ASSERT_EQ(best, (std::vector{4, 5, 6, 7}));
  } while (std::ranges::next_permutation(scores).found);
}

TEST(Retention, TheNewerWinsATie) { EXPECT_EQ(steps(2, {1, 1, 1}), "a/ ab/ bc/a"); }

TEST(Retention, NanRanksLast) {
  EXPECT_EQ(steps(2, {NAN, NAN, NAN, NAN}), "a/ ab/ bc/a cd/b");
  EXPECT_EQ(steps(2, {NAN, NAN, 0}), "a/ ab/ bc/a");
  EXPECT_EQ(steps(2, {NAN, 0, NAN}), "a/ ab/ cb/a");
  EXPECT_EQ(steps(2, {0, NAN, NAN}), "a/ ba/ ca/b");
  EXPECT_EQ(steps(1, {-1e300, NAN, INFINITY}), "a/ a/ a/b");
}

TEST(Retention, AMissingScoreNeverEvictsARealOne) {
  EXPECT_EQ(steps(1, {5, std::nullopt, 6, 1}), "a/ a/ c/ab c/");
  EXPECT_EQ(steps(1, {5, std::nullopt, 1, 0}, Mode::kMin), "a/ a/ c/ab d/c");
}

TEST(Retention, GivesAReasonForEach) {
  const std::vector<RetentionEntry> entries = {
      {.id = 0, .score = Score(0, Mode::kMax), .in_use = true},
      {1, Score(9, Mode::kMax)},
      {2, Score(5, Mode::kMax)},
      {3, Score(1, Mode::kMax)}};
  EXPECT_THAT(
      judge_series(entries, {.num_to_keep = 1}),
      ElementsAre(Verdict::kInUse, Verdict::kAmongBest, Verdict::kNotKept, Verdict::kResumePoint));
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
  using enum RetentionClass;
  EXPECT_TRUE(rc::check([] {
    const std::size_t count = *rc::gen::inRange<std::size_t>(0, 4);
    const std::size_t budget = *rc::gen::inRange<std::size_t>(1, 9);
    OverallRetention overall({count, budget});
    std::map<std::size_t, RetentionClass, std::greater<>> model;  // The id is also the score.
    for (int change = 0; change < 40; ++change) {
      const std::size_t id = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 12));
      model[id] = *rc::gen::element(kProtected, kKeptLongest, kKept, kUnwanted, kUnwanted);
      overall.set({id % 3, id}, Score(static_cast<double>(id), Mode::kMax), {1}, model[id]);

      std::set<std::size_t> expected;
      std::size_t place = 0;
      for (const auto& [each, retention_class] : model) {
        if (place++ >= count && retention_class == RetentionClass::kUnwanted) expected.insert(each);
      }
      for (const bool is_last_turn : {false, true}) {
        for (auto it = model.rbegin(); it != model.rend(); ++it) {
          const bool over = model.size() - expected.size() > budget;
          const bool is_its_turn =
              it->second != kProtected && (it->second == kKeptLongest) == is_last_turn;
          if (over && is_its_turn) expected.insert(it->first);
        }
      }
      std::set<std::size_t> victims;
      for (const Key& victim : take_victims(overall)) victims.insert(victim.id);
      RC_ASSERT(victims == expected);
      for (const std::size_t victim : victims) model.erase(victim);
    }
  }));
}

// Returns a series of checkpoints of 10 bytes each, with ids from 0 and these scores.
Series scored_series(std::size_t index, SeriesRules rules, const std::vector<double>& scores) {
  static const Footprint ten_bytes{.own_bytes = 10};
  Series series{index, rules};
  for (const double value : scores) {
    const Score score(value, Mode::kMax);
    series.entries.push_back({.id = series.entries.size(),
                              .score = score,
                              .overall_score = score,
                              .footprint = &ten_bytes});
  }
  return series;
}

// Describes each deletion as "series/id: reason".
std::vector<std::string> deletions_of(RetentionPlanner& planner) {
  std::vector<std::string> lines;
  for (const RetentionPlanner::Deletion& each : planner.take_deletions()) {
    lines.push_back(text("{}/{}: {}{}", each.key.series, each.key.id, reason_for(each.verdict),
                         each.was_the_best ? " (the best)" : ""));
  }
  return lines;
}

TEST(RetentionPlanner, GivesEachCheckpointAVerdict) {
  RetentionPlanner planner({.best_count = 2});
  Series running = scored_series(0, {.num_to_keep = 1}, {1, 2, 9, 8, 3, 4});
  running.entries[0].pinned = true;
  running.entries[1].in_use = true;
  planner.update(running);
  planner.update(scored_series(1, {.is_finished = true}, {1, 2}));
  EXPECT_THAT(deletions_of(planner), ElementsAre("0/4: no count keeps it"));
  EXPECT_EQ(planner.verdict({0, 0}), Verdict::kPinned);
  EXPECT_EQ(planner.verdict({0, 1}), Verdict::kInUse);
  EXPECT_EQ(planner.verdict({0, 2}), Verdict::kAmongBest);
  EXPECT_EQ(planner.verdict({0, 3}), Verdict::kAmongOverallBest);
  EXPECT_EQ(planner.verdict({0, 5}), Verdict::kResumePoint);
  EXPECT_EQ(planner.verdict({1, 0}), Verdict::kUnlimited);
  EXPECT_EQ(planner.verdict({1, 1}), Verdict::kNewest);
  EXPECT_THAT(deletions_of(planner), IsEmpty());
}

TEST(RetentionPlanner, ProtectsTheNewestOnlyWhileItsSeriesMayGoOn) {
  RetentionPlanner planner({.max_bytes = 0});
  planner.update(scored_series(0, {.num_to_keep = 0}, {1}));
  planner.update(scored_series(1, {}, {9}));
  EXPECT_THAT(deletions_of(planner), IsEmpty());
  EXPECT_EQ(planner.protected_bytes(), 20);
  planner.update(scored_series(0, {.num_to_keep = 0, .is_finished = true}, {1}));
  EXPECT_THAT(deletions_of(planner), ElementsAre("0/0: no count keeps it"));
}

TEST(RetentionPlanner, KeepsFallbacksFromTheCountButNotFromTheBudget) {
  RetentionPlanner planner({.max_bytes = 30});
  planner.update(scored_series(0, {.num_to_keep = 1, .keeps_fallbacks = true}, {1, 2, 3, 4}));
  EXPECT_THAT(deletions_of(planner), ElementsAre("0/0: max_bytes is exceeded"));
  EXPECT_EQ(planner.verdict({0, 1}), Verdict::kFallback);
}

TEST(RetentionPlanner, TheBudgetSparesTheBestOnlyIfAskedAndIfItFits) {
  const auto deletions = [](const OverallRules& rules) {
    RetentionPlanner planner(rules);
    planner.update(scored_series(0, {}, {9, 1}));
    return deletions_of(planner);
  };
  const std::string best = "0/0: max_bytes is exceeded (the best)";
  EXPECT_THAT(deletions({.max_bytes = 15, .spare_the_best = true}), IsEmpty());
  EXPECT_THAT(deletions({.max_bytes = 5, .spare_the_best = true}), ElementsAre(best));
  EXPECT_THAT(deletions({.max_bytes = 15, .spare_the_best = false}), ElementsAre(best));
}

TEST(RetentionPlanner, ForgetsACheckpointThatLeftItsSeries) {
  RetentionPlanner planner({.max_bytes = 20});
  Series series = scored_series(0, {}, {1, 2, 3});
  planner.update(series);
  series.entries.erase(series.entries.begin() + 1);
  planner.update(series);
  EXPECT_THAT(deletions_of(planner), IsEmpty());
}

TEST(RetentionPlanner, AnUnwrittenCheckpointIsWantedIfItWouldBeAmongTheOverallBest) {
  RetentionPlanner planner({.best_count = 1, .max_bytes = 0});
  planner.update(scored_series(0, {.num_to_keep = 0}, {5}));
  EXPECT_THAT(planner.unwanted_ids(scored_series(1, {.num_to_keep = 0}, {4, 6, 5, 1})),
              ElementsAre(0, 2));
  EXPECT_THAT(planner.unwanted_ids(scored_series(1, {}, {4, 6, 5, 1})), IsEmpty());
}

// Judges one entry by the rules' definitions, looking at the whole series.
bool is_kept_by_definition(const std::map<std::size_t, RetentionEntry>& series,
                           const SeriesRules& rules, const RetentionEntry& entry) {
  std::size_t newer = 0;
  std::size_t better = 0;
  bool is_first_in_period = rules.keep_every_s.has_value();
  for (const auto& [id, other] : series) {
    newer += id > entry.id ? 1 : 0;
    better += other.rank() > entry.rank() ? 1 : 0;
    if (id < entry.id && rules.period_of(other.time) == rules.period_of(entry.time)) {
      is_first_in_period = false;
    }
  }
  return !rules.has_limit() || entry.pinned || newer < rules.keep_last.value_or(1) ||
         better < rules.num_to_keep.value_or(0) || rules.is_milestone(entry.step) ||
         is_first_in_period;
}

TEST(RetentionPlanner, OneCheckpointAtATimeAgreesWithTheDefinitions) {
  EXPECT_TRUE(rc::check([] {
    const auto below = [](std::size_t limit) {
      return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, limit));
    };
    const auto maybe = [&] { return below(2) == 0 ? std::optional(1 + below(4)) : std::nullopt; };
    const SeriesRules rules{.num_to_keep = maybe(),
                            .keep_last = maybe(),
                            .keep_every = maybe(),
                            .keep_every_s = maybe()};
    RetentionPlanner planner({});
    planner.update({.rules = rules});
    std::map<std::size_t, RetentionEntry> model;
    for (std::size_t change = 0; change < 40; ++change) {
      const std::size_t id = below(3) == 0 ? below(change + 1) : change;
      if (below(5) == 0) {
        model.erase(id);
        planner.erase({0, id});
      } else {
        model[id] = {.id = id,
                     .score = Score(static_cast<double>(below(6)), Mode::kMax),
                     .pinned = below(8) == 0,
                     .step = id,
                     .time = static_cast<double>(id) / 2};
        planner.set(0, model[id]);
      }
      if (below(3) == 0) continue;
      std::set<std::size_t> expected;
      for (const auto& [each, entry] : model) {
        if (!is_kept_by_definition(model, rules, entry)) expected.insert(each);
      }
      std::set<std::size_t> deleted;
      for (const auto& deletion : planner.take_deletions()) deleted.insert(deletion.key.id);
      RC_ASSERT(deleted == expected);
      for (const std::size_t each : deleted) model.erase(each);
    }
  }));
}

}  // namespace
}  // namespace waypost
