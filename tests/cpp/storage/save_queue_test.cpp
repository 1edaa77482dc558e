#include "store/save_queue.h"

#include "support/support.h"

namespace waypost {
namespace {

using Queue = SaveQueue<std::string>;
using Ids = std::vector<std::size_t>;

Ids ids_of(const Queue::Entries& entries) {
  Ids ids;
  for (const Queue::Entry& entry : entries) ids.push_back(entry.id);
  return ids;
}

// Returns the ids that the new save supersedes.
Ids push(Queue& queue, std::size_t id, const Ids& unwanted = {}) {
  return ids_of(queue.push({.id = id, .save = text("save {}", id)}, [&] { return unwanted; }));
}

Queue queue_of(std::size_t count, SaveQueueRules rules = {}) {
  Queue queue(rules);
  for (std::size_t id = 0; id < count; ++id) push(queue, id);
  return queue;
}

TEST(SaveQueue, WritesInOrder) {
  Queue queue = queue_of(3);
  std::vector<std::string> written;
  for (; !queue.empty(); queue.finish_write()) written.push_back(queue.front().save);
  EXPECT_THAT(written, ElementsAre("save 0", "save 1", "save 2"));
}

TEST(SaveQueue, IsBackloggedPastItsLimit) {
  EXPECT_FALSE(queue_of(3).is_backlogged());
  EXPECT_TRUE(queue_of(4).is_backlogged());
  EXPECT_FALSE(queue_of(0, {.max_unwritten = 0}).is_backlogged());
  EXPECT_TRUE(queue_of(1, {.max_unwritten = 0}).is_backlogged());
}

TEST(SaveQueue, SupersedesOnlyUnwantedSavesBetweenTheFrontAndTheNewest) {
  Queue queue = queue_of(4);
  EXPECT_THAT(push(queue, 4, {0, 1, 3, 4, 99}), ElementsAre(1, 3));
  EXPECT_THAT(ids_of(queue.entries()), ElementsAre(0, 2, 4));
}

TEST(SaveQueue, NeverSupersedesASaveThatOthersWaitFor) {
  Queue queue = queue_of(1);
  queue.push({.id = 1, .may_be_superseded = false}, [] { return Ids(); });
  EXPECT_THAT(push(queue, 2, {1}), IsEmpty());
}

TEST(SaveQueue, AsksRetentionOnlyWhenASaveCouldBeDropped) {
  Queue queue({});
  int questions = 0;
  for (std::size_t id = 0; id < 3; ++id) {
    queue.push({.id = id}, [&] {
      ++questions;
      return Ids();
    });
  }
  EXPECT_EQ(questions, 1);
}

TEST(SaveQueue, ASupersededSaveFinishesWithItsReplacement) {
  Queue queue = queue_of(2);
  push(queue, 2, {1});
  push(queue, 3);
  queue.finish_write();
  EXPECT_TRUE(queue.has_finished(0));
  EXPECT_FALSE(queue.has_finished(1));
  queue.finish_write();
  EXPECT_TRUE(queue.has_finished(1));
  EXPECT_FALSE(queue.has_finished(3));
}

TEST(SaveQueue, AFailedWriteDropsTheWaitingSavesOnlyIfTheRulesSaySo) {
  Queue of_trial = queue_of(3, {.after_failure = AfterFailure::kDropWaiting});
  EXPECT_THAT(ids_of(of_trial.fail_write()), ElementsAre(1, 2));
  EXPECT_TRUE(of_trial.empty());

  Queue of_manager = queue_of(3, {.after_failure = AfterFailure::kWriteWaiting});
  EXPECT_THAT(ids_of(of_manager.fail_write()), IsEmpty());
  EXPECT_TRUE(of_manager.has_finished(0));
  EXPECT_EQ(of_manager.front().id, 1);
}

}  // namespace
}  // namespace waypost
