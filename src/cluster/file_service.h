#pragma once

#include "cluster/calls.h"
#include "experiment/experiment_directory.h"

namespace waypost {

// Large enough for Ray to carry it through its object store, and small enough not to hold up the
// reports behind it.
inline constexpr std::size_t kChunkBytes = 2U << 20U;

// Answers the calls of agents: DriverStore's, and the one that guards each commit. What a node
// sends is put together in the staging area, and a checkpoint appears whole, with its manifest.
// Safe to call from several threads.
class FileService {
 public:
  FileService(const ExperimentDirectory& directory, std::function<void()> make_journal_durable)
      : fs_(directory.fs()),
        root_(directory.path()),
        make_journal_durable_(std::move(make_journal_durable)) {}

  Calls::Answer serve(std::size_t node, const Value& call, std::string_view bytes) const;
  // Removes what the node had half sent.
  void clear(std::size_t node) const;

 private:
  std::string path_of(const Value& key) const;
  std::string arrival_area(std::size_t node) const;
  std::string arrival_of(std::size_t node, const std::string& key) const;
  Calls::Answer read(const Value& call) const;
  void write(std::size_t node, const Value& call, std::string_view bytes) const;
  bool link(std::size_t node, const Value& call) const;
  void deliver(const std::string& arrived, const std::string& key) const;
  void commit(const std::string& staged, const std::string& target) const;
  void list(const std::string& key, Value::List& rows) const;

  FileSystem& fs_;
  std::string root_;
  std::function<void()> make_journal_durable_;
};

}  // namespace waypost
