#pragma once

#include "cluster/calls.h"
#include "fs/filesystem.h"
#include "fs/object_store.h"

namespace waypost {

// The experiment's directory on the controller's machine, as a bucket for a node that cannot see
// it. FileService is the other end.
class DriverStore final : public ObjectStore {
 public:
  DriverStore(Calls& calls, FileSystem& fs) : calls_(calls), fs_(fs) {}

  std::optional<std::string> get(const std::string& key) override;
  bool download(const std::string& key, const std::string& path) override;
  bool copy(const std::string& from, const std::string& to) override;
  void upload(const std::string& key, const std::string& path) override;
  std::vector<Entry> list(const std::string& directory) override;
  void remove(const std::vector<std::string>& keys) override;

  // These are for a journal, which no node writes. They throw.
  void put(const std::string& key, std::string_view bytes) override;
  bool put_if_absent(const std::string& key, std::string_view bytes) override;

 private:
  // Gives the file's mode, or nothing if there is no such file.
  std::optional<std::uint32_t> read(const std::string& key,
                                    const std::function<void(std::string_view)>& take);

  Calls& calls_;
  FileSystem& fs_;
};

}  // namespace waypost
