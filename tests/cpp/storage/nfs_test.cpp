// Two hosts on one NFS export, whose caches never expire during a test.
#include "fs/nfs.h"

#include "journal/claim.h"
#include "journal/inbox.h"
#include "manager/managed_store.h"
#include "manager/rank_rendezvous.h"
#include "support/nfs_client.h"
#include "support/store_support.h"

namespace waypost {
namespace {

enum class Revalidation : std::uint8_t { kOn, kOff };

struct NfsHost {
  NfsHost(NfsServer& server, Revalidation revalidation)
      : client(server),
        fs(revalidation == Revalidation::kOn ? static_cast<FileSystem&>(revalidating) : client) {}

  NfsClient client;
  RevalidatingFileSystem revalidating{client};
  FileSystem& fs;
};

struct TwoHosts {
  explicit TwoHosts(Revalidation revalidation = Revalidation::kOn)
      : a(server, revalidation), b(server, revalidation) {
    make_directories(server.disk, "/run/trials/t");
  }

  Store store_on(NfsHost& host) {
    return {host.fs, clock, "/run", {[] {}, [] {}}};
  }
  std::string commit(Store& store, const Bytes& bytes, std::size_t id) {
    return "/run/trials/t/" + store.commit(bytes.snapshot(pool), "/run/trials/t", id, {}).name;
  }

  FakeClock clock;
  NfsServer server{clock};
  NfsHost a;
  NfsHost b;
  BufferPool pool{1U << 30U};
};

// Expects the scenario to return true, and not to on bare clients.
void expect_only_with_revalidation(const std::function<bool(TwoHosts&)>& scenario) {
  TwoHosts hosts;
  EXPECT_TRUE(scenario(hosts));
  TwoHosts bare(Revalidation::kOff);
  bool has_passed = false;
  error_of([&] { has_passed = scenario(bare); });
  EXPECT_FALSE(has_passed) << "The scenario does not depend on the cache.";
}

ClaimOptions claim_from(std::string host) {
  ClaimOptions options;
  options.claimant.boot_id = host;
  options.claimant.host = std::move(host);
  return options;
}

TEST(Nfs, ABareClientTrustsAnAbsentNameUntilTheAttributesExpire) {
  TwoHosts hosts(Revalidation::kOff);
  EXPECT_FALSE(exists(hosts.b.fs, "/run/new"));
  put_file(hosts.a.fs, "/run/new", "x");
  hosts.clock.now = NfsClient::kAttributeSeconds - 1;
  EXPECT_FALSE(exists(hosts.b.fs, "/run/new"));
  hosts.clock.now += 2;
  EXPECT_TRUE(exists(hosts.b.fs, "/run/new"));
}

// Returns how long rank 0 waits for a part that comes during its first sleep.
double seconds_to_get_part(TwoHosts& hosts) {
  hosts.clock.on_sleep = [&, has_come = false]() mutable {
    if (std::exchange(has_come, true)) return;
    make_directories(hosts.b.fs, "/run/staged");
    RankRendezvous(hosts.b.fs, hosts.clock, "/run/trials", 1, 2)
        .submit_part({.staged_directory = "/run/staged"});
  };
  RankRendezvous(hosts.a.fs, hosts.clock, "/run/trials", 0, 2).await_parts();
  return hosts.clock.now;
}

TEST(Nfs, RankZeroGetsAPartAtItsNextLook) {
  expect_only_with_revalidation([](TwoHosts& hosts) { return seconds_to_get_part(hosts) < 0.01; });
}

TEST(Nfs, ARankGetsItsReceiptAtItsNextLook) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    hosts.clock.on_sleep = [&, has_come = false]() mutable {
      if (std::exchange(has_come, true)) return;
      RankRendezvous(hosts.a.fs, hosts.clock, "/run/trials", 0, 2).announce_commit("name");
    };
    return RankRendezvous(hosts.b.fs, hosts.clock, "/run/trials", 1, 2).await_commit() == "name" &&
           hosts.clock.now < 0.01;
  });
}

TEST(Nfs, AWaitingRankAsksTheServerAboutOnceALook) {
  TwoHosts hosts;
  make_directories(hosts.a.fs, "/home/user/runs/gpt/staging/joint");
  const std::string joint = "/home/user/runs/gpt/staging/joint";
  std::size_t looks = 0;
  hosts.clock.on_sleep = [&] {
    if (++looks == 400) RankRendezvous(hosts.a.fs, hosts.clock, joint, 0, 2).announce_commit("x");
  };
  RankRendezvous(hosts.b.fs, hosts.clock, joint, 1, 2).await_commit();
  EXPECT_LT(hosts.b.client.revalidations, 2 * looks);
}

TEST(Nfs, APartIsFoundThoughItLeftTheTimestampAsItWas) {
  TwoHosts hosts;
  hosts.server.has_coarse_timestamps = true;
  // The part comes at the time of rank 0's first look.
  EXPECT_FALSE(exists(hosts.a.fs, "/run/trials/part-1"));
  make_directories(hosts.b.fs, "/run/trials/part-1");
  ASSERT_FALSE(exists(hosts.a.fs, "/run/trials/part-1"));
  RankRendezvous(hosts.a.fs, hosts.clock, "/run/trials", 0, 2).await_parts();
  EXPECT_LT(hosts.clock.now, 0.5);
}

// Returns how often the sender looks for its answer. The owner answers during the first look.
int looks_for_answer(TwoHosts& hosts, int most) {
  int looks = 0;
  const auto owner_answers = [&](const ClaimOptions& /*claim*/) {
    if (++looks > most) refuse("The answer has not been seen.");
    Inbox(hosts.a.fs, "/run/inbox").serve([](auto&, const Value& each) { return each; }, [] {});
    fail(ErrorKind::kBusy, "It is in use.");
  };
  const Inbox::Sending sending{.serve_as_owner = owner_answers, .on_wait = [](const auto&) {}};
  EXPECT_EQ(Inbox(hosts.b.fs, "/run/inbox").send("pause", sending), "pause");
  return looks;
}

TEST(Nfs, ACommandIsSeenAndAnsweredAtOnce) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    EXPECT_FALSE(Inbox(hosts.a.fs, "/run/inbox").has_commands());
    return looks_for_answer(hosts, 3) == 1;
  });
}

TEST(Nfs, AnAnswerIsFoundThoughItLeftTheTimestampAsItWas) {
  TwoHosts hosts;
  hosts.server.has_coarse_timestamps = true;
  hosts.server.disk.make_directory("/run/inbox");
  EXPECT_GT(looks_for_answer(hosts, 1000), 1);
}

TEST(Nfs, ACheckpointIsThereForAHostThatLookedTooEarly) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    const Bytes bytes({100, 2000});
    EXPECT_FALSE(exists(hosts.b.fs, "/run/trials/t/checkpoint_000000"));
    Store store = hosts.store_on(hosts.a);
    return load_tensors(hosts.b.fs, hosts.commit(store, bytes, 0)) == bytes.tensors;
  });
}

TEST(Nfs, TheDriverAdoptsWhatALostNodeCommitted) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    Store driver = hosts.store_on(hosts.b);
    const auto adopt = [&] { return driver.adopt("/run/trials/t", 0, [](auto&) { return true; }); };
    EXPECT_FALSE(adopt());
    Store node = hosts.store_on(hosts.a);
    hosts.commit(node, Bytes({100}), 0);
    return adopt().has_value();
  });
}

TEST(Nfs, ANodeCommitsIntoADirectoryThatItLookedForTooEarly) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    EXPECT_FALSE(exists(hosts.b.fs, "/run/trials/new"));
    hosts.a.fs.make_directory("/run/trials/new");
    hosts.store_on(hosts.b).commit(Bytes({100}).snapshot(hosts.pool), "/run/trials/new", 0, {});
    return exists(hosts.server.disk, "/run/trials/new/checkpoint_000000");
  });
}

TEST(Nfs, ADirectoryThatIsTakenButNotYetSeenIsNotMistakenForAFile) {
  TwoHosts hosts(Revalidation::kOff);
  EXPECT_FALSE(exists(hosts.b.fs, "/run/new"));
  make_directories(hosts.a.fs, "/run/new");
  EXPECT_FALSE(error_of([&] { make_directories(hosts.b.fs, "/run/new"); }));
}

TEST(Nfs, ACommitGoesAroundANameThatAnotherHostHasTaken) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    EXPECT_FALSE(exists(hosts.a.fs, "/run/trials/t/checkpoint_000000"));
    put_file(hosts.b.fs, "/run/trials/t/checkpoint_000000/notes", "mine");
    Store store = hosts.store_on(hosts.a);
    return hosts.commit(store, Bytes({100}), 0).ends_with("checkpoint_000000_1");
  });
}

TEST(Nfs, AnOwnerLearnsAtOnceThatItHasBeenReplaced) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    const Ownership first(hosts.a.fs, hosts.clock, "/run/journal", claim_from("a"));
    first.check();
    const Ownership second(hosts.b.fs, hosts.clock, "/run/journal", claim_from("b"));
    return error_of([&] { first.check(); }).has_value();
  });
}

TEST(Nfs, AReaderFollowsAnExperimentThatWasRenamedAsideAndBegunAgain) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    put_file(hosts.a.fs, "/run/journal/old", "");
    EXPECT_THAT(hosts.b.fs.list("/run/journal"), ElementsAre("old"));
    hosts.a.fs.rename("/run", "/aside");
    put_file(hosts.a.fs, "/run/journal/new", "");
    return hosts.b.fs.list("/run/journal") == std::vector<std::string>{"new"};
  });
}

TEST(Nfs, TheSizeOfALogThatAnotherHostWritesIsCurrent) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    const auto size = [&] {
      return hosts.a.fs.stat("/run/log", Links::kKeep).value_or(FileInfo()).size;
    };
    put_file(hosts.b.fs, "/run/log", "one");
    EXPECT_EQ(size(), 3);
    hosts.b.fs.open_to_append("/run/log")->append("two");
    return size() == 6;
  });
}

TEST(Nfs, AFileIsWholeOnTheServerBeforeItReplacesAnother) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    put_file(hosts.a.fs, "/run/claim", "old");
    hosts.server.disk.before_change = [](std::string_view call, const std::string& path) {
      if (call == "write") fail_storage(call, path, EDQUOT);
      return true;
    };
    error_of([&] { replace_file(hosts.a.fs, "/run/claim", "renewed", Durability::kCached); });
    return contents_of(hosts.b.fs, "/run/claim") == "old";
  });
}

TEST(Nfs, RequestsThatAreSentTwiceCostNoCheckpoint) {
  expect_only_with_revalidation([](TwoHosts& hosts) {
    const Bytes bytes({100, 2 * SharedFiles::kMinBytes});
    Store store = hosts.store_on(hosts.a);
    hosts.a.client.loses_replies = true;
    const std::string first = hosts.commit(store, bytes, 0);
    const std::uint64_t written = hosts.server.disk.bytes_written();
    const std::string second = hosts.commit(store, bytes, 1);
    return store.remove(first) && load_tensors(hosts.b.fs, second) == bytes.tensors &&
           hosts.server.disk.bytes_written() - written < SharedFiles::kMinBytes;
  });
}

TEST(Nfs, ARanksDirectoryIsListedThoughItsMkdirWasSentTwice) {
  TwoHosts hosts;
  put_file(hosts.b.fs, "/run/part/logs/rank1", "text");
  hosts.a.client.loses_replies = true;
  const PendingCheckpoint pending{.parts = {{.staged_directory = "/run/part", .rank = 1}}};
  const Commit commit = hosts.store_on(hosts.a).commit(pending, "/run", 0, {});
  EXPECT_THAT(require_manifest(hosts.b.fs, "/run/" + commit.name).directories, ElementsAre("logs"));
}

TEST(Nfs, AClaimIsReadAgainIfItIsRenewedMeanwhile) {
  TwoHosts hosts;
  Ownership owner(hosts.a.fs, hosts.clock, "/run/journal", claim_from("a"));
  hosts.clock.now = 20;
  hosts.b.client.after_open = {".owner", [&] { owner.renew_if_due(); }};
  EXPECT_EQ(standing_claim(hosts.b.fs, "/run/journal").value_or(Claim()).time, 20);
}

TEST(Nfs, ACheckpointThatIsDeletedDuringALoadIsMissingAsOnADisk) {
  TwoHosts hosts;
  Store store = hosts.store_on(hosts.a);
  const std::string path = hosts.commit(store, Bytes({100}), 0);
  hosts.b.client.after_open = {".safetensors", [&] { store.remove(path); }};
  EXPECT_THAT(message_of(ErrorKind::kDamaged, [&] { load_tensors(hosts.b.fs, path); }),
              HasSubstr("is missing"));
}

TEST(Nfs, AReaderOutlastsTheCompactionOfAManagersJournal) {
  TwoHosts hosts;
  const ManagedStore::Options options{.settings = Value::Map(), .simulated = true};
  ManagedStore writer(hosts.a.fs, hosts.clock, "/kept", options);
  writer.claim();
  const std::string name = base_name(writer.commit(Bytes({100}).snapshot(hosts.pool), 0, {}));
  for (int i = 0; i < 50; ++i) writer.set_pinned(name, true);
  writer.release();
  hosts.b.client.after_open = {".jsonl", [&] { writer.claim(); }};
  ManagedStore reader(hosts.b.fs, hosts.clock, "/kept", options);
  ASSERT_FALSE(exists(hosts.server.disk, "/kept/journal/000001-000000.jsonl"));
  EXPECT_EQ(reader.entries().size(), 1);
  EXPECT_THAT(reader.take_notices(), IsEmpty());
}

TEST(Nfs, ACheckpointIsDeletedThoughOneOfItsFilesIsOpen) {
  TwoHosts hosts;
  Store store = hosts.store_on(hosts.a);
  const std::string path = hosts.commit(store, Bytes({100}), 0);
  std::unique_ptr<File> mapped = open_existing(hosts.a.fs, join_path(path, kManifestName));
  EXPECT_TRUE(store.remove(path));
  EXPECT_THAT(hosts.b.fs.list("/run/trials/t"), IsEmpty());
  store.sweep();
  ASSERT_EQ(hosts.b.fs.list("/run/.waypost-staging").size(), 1);
  mapped.reset();
  store.sweep();
  EXPECT_THAT(hosts.b.fs.list("/run/.waypost-staging"), IsEmpty());
}

TEST(Nfs, ADeletedFileThatIsStillOpenIsNoPartOfACheckpoint) {
  TwoHosts hosts;
  put_file(hosts.a.fs, "/run/staged/model", "weights");
  put_file(hosts.a.fs, "/run/staged/.nfs-notes", "mine");
  std::unique_ptr<File> scratch = create_new(hosts.a.fs, "/run/staged/scratch");
  hosts.a.fs.remove("/run/staged/scratch");
  const Commit commit =
      hosts.store_on(hosts.a).commit({.staged_directory = "/run/staged"}, "/run", 0, {});
  scratch.reset();
  verify_checkpoint(hosts.b.fs, "/run/" + commit.name, 1);
  EXPECT_EQ(require_manifest(hosts.b.fs, "/run/" + commit.name).files.size(), 2);
}

}  // namespace
}  // namespace waypost
