#pragma once

#include "cluster/rpc_client.h"
#include "experiment/experiment_directory.h"

namespace waypost {

// A chunk is large enough for Ray to carry it through its object store, and small enough not to
// hold up the reports behind it.
inline constexpr std::size_t kChunkBytes = 2U << 20U;

// Answers the agents' calls on the experiment's files: those of DriverStore, and the one that
// guards each commit. It assembles what a node sends in the staging area, and renames a checkpoint
// into place when its manifest arrives. The cluster's executor owns it, and the experiment's
// filesystem must outlive it. It is thread-safe.
class FileService {
 public:
  FileService(const ExperimentDirectory& directory, std::function<void()> make_journal_durable)
      : fs_(directory.fs()),
        root_(directory.path()),
        make_journal_durable_(std::move(make_journal_durable)) {}

  RpcClient::Answer serve(std::size_t node, const Value& call, std::string_view bytes) const;
  // Removes the files that the node had not finished sending.
  void clear(std::size_t node) const;

 private:
  std::string path_of(const Value& key) const;
  std::string node_staging_area(std::size_t node) const;
  std::string staged_path_of(std::size_t node, const std::string& key) const;
  RpcClient::Answer read(const Value& call) const;
  void write(std::size_t node, const Value& call, std::string_view bytes) const;
  bool link(std::size_t node, const Value& call) const;
  void deliver(const std::string& staged, const std::string& key) const;
  void commit(const std::string& staged, const std::string& target) const;
  void list(const std::string& key, Value::List& rows) const;

  FileSystem& fs_;
  std::string root_;
  std::function<void()> make_journal_durable_;
};

}  // namespace waypost
