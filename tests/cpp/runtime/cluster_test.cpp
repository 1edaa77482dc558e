#include "base/hash.h"
#include "cluster/file_service.h"
#include "cluster/wire.h"
#include "control/resource_pool.h"
#include "support/store_support.h"
#include "worker/channel.h"

namespace waypost {
namespace {

Resources cpus(int count) { return Resources(Value::Map{{"CPU", count}}); }

TEST(ClusterPool, KeepsRanksTogetherAndNeverSplitsOne) {
  ResourcePool pool;
  EXPECT_FALSE(pool.fits({cpus(1)}));
  pool.add_node(1, cpus(2));
  pool.add_node(2, cpus(3));
  EXPECT_FALSE(pool.fits({cpus(4)}));
  const Grant together = pool.acquire({cpus(1), 3});
  EXPECT_THAT(together.nodes, ElementsAre(2, 2, 2));
  pool.release(together);
  const Grant spread = pool.acquire({cpus(1), 4});
  EXPECT_THAT(spread.nodes, ElementsAre(2, 2, 2, 1));
  pool.remove_node(2);
  EXPECT_FALSE(pool.fits({cpus(2)}));
  pool.release(spread);
  EXPECT_TRUE(pool.fits({cpus(2)}));
  EXPECT_EQ(pool.slots_for(cpus(1)), 2);
}

struct End {
  End(Poller& poller, const Descriptor& socket)
      : link(
            poller, Descriptor(::dup(socket.get())), Descriptor(::dup(socket.get())),
            [this](const Value& message, std::string bytes) {
              heard.emplace_back(message.at("n").count(), std::move(bytes));
            },
            [this](const std::string& why) { problem = why; }) {}

  std::vector<std::pair<std::size_t, std::string>> heard;
  std::optional<std::string> problem;
  Link link;
};

TEST(Link, CarriesMoreThanASocketHoldsBothWaysAtOnce) {
  Poller poller;
  const auto [left, right] = socket_pair();
  End first(poller, left);
  End second(poller, right);
  std::vector<std::pair<std::size_t, std::string>> sent;
  Random random(0);
  for (std::size_t n = 0; n < 200; ++n) {
    std::string bytes(n % 20 == 0 ? 1'000'000 : random.below(3), '\n');
    for (std::size_t i = 1; i < bytes.size(); i += 7) bytes[i] = static_cast<char>(i);
    for (End* end : {&first, &second}) end->link.send(Value::Map{{"n", n}}, bytes);
    sent.emplace_back(n, bytes);
  }
  while (first.heard.size() + second.heard.size() < 2 * sent.size()) poller.poll(1);
  EXPECT_TRUE(first.heard == sent && second.heard == sent);
}

TEST(Link, SaysWhatWasWrongWithAStream) {
  Poller poller;
  const auto [left, right] = socket_pair();
  const End end(poller, left);
  ASSERT_EQ(::write(right.get(), "{\"n\":1}\nmotd\n", 13), 13);
  poller.poll(1);
  EXPECT_EQ(end.heard.size(), 1);
  EXPECT_FALSE(end.problem.value_or("").empty());
}

TEST(Wire, GivesBackAReport) {
  const Value metrics = Value::Map{{"loss", NAN}, {"text", "\xff"}};
  const event::Reported sent{
      7, metrics, 0.5, 42, true, PendingCheckpointRef{3, Value::Map{{"steps", 2}}}, true};
  const auto got =
      std::get<event::Reported>(wire::decode_event(parse_json(to_json(wire::encode(sent)))));
  EXPECT_EQ(std::tie(got.trial, got.metrics, got.seconds, got.pid, got.tracked, got.can_pause),
            std::tie(sent.trial, metrics, sent.seconds, sent.pid, sent.tracked, sent.can_pause));
  EXPECT_EQ(got.pending->handle, 3);
  EXPECT_EQ(got.pending->cursor, sent.pending->cursor);
}

TEST(FileService, ShowsACheckpointOnlyWholeAndDurableAndStaysInTheExperiment) {
  MemoryFileSystem fs;
  make_directories(fs, "/run/trials");
  const ExperimentDirectory directory(fs, "/run");
  bool is_owner = true;
  const FileService service(directory, [&] {
    if (!is_owner) fail(ErrorKind::kBusy, "Replaced.");
  });
  const auto send = [&](const std::string& key, std::string_view bytes) {
    service.serve(
        1,
        Value::Map{
            {"method", "write"}, {"key", key}, {"offset", 0}, {"is_last", true}, {"mode", 0644}},
        bytes);
  };
  const std::string key = "trials/a/checkpoint_000000";
  const std::string manifest = Manifest{.files = {{"model", 3, hash_bytes("abc").hex()}}}.encode();
  const auto finish = [&] { send(join_path(key, kManifestName), manifest); };
  EXPECT_THAT(message_of(ErrorKind::kDamaged, finish), HasSubstr("model"));
  send(key + "/model", "abc");
  is_owner = false;
  EXPECT_EQ(message_of(ErrorKind::kBusy, finish), "Replaced.");
  EXPECT_FALSE(exists(fs, "/run/" + key));
  is_owner = true;
  finish();
  fs.cut_power();
  EXPECT_NO_THROW(verify_checkpoint(fs, "/run/" + key, 1));
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [&] { send("../escape", "x"); }),
              HasSubstr("outside"));
}

}  // namespace
}  // namespace waypost
