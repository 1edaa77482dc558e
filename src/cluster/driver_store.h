#pragma once

#include "cluster/rpc_client.h"
#include "fs/filesystem.h"
#include "fs/object_store.h"

namespace waypost {

// Presents the experiment's directory on the controller's machine as an object store, for a node
// that cannot see that directory. FileService is the other end. The AgentServer's Bucket owns it,
// and the client and the filesystem must outlive it. Any thread but the event loop's may use it.
class DriverStore final : public ObjectStore {
 public:
  DriverStore(RpcClient& rpc, FileSystem& fs) : rpc_(rpc), fs_(fs) {}

  std::optional<std::string> get(const std::string& key) override;
  bool download(const std::string& key, const std::string& path) override;
  bool copy(const std::string& from, const std::string& to) override;
  void upload(const std::string& key, const std::string& path) override;
  std::vector<Entry> list(const std::string& directory) override;
  void remove(const std::vector<std::string>& keys) override;

  // `put` and `put_if_absent` throw. Only a journal needs them, and no node writes one.
  void put(const std::string& key, std::string_view bytes) override;
  bool put_if_absent(const std::string& key, std::string_view bytes) override;

 private:
  // Passes the file's chunks to `take`. Returns its mode, or nothing if there is no such file.
  std::optional<std::uint32_t> read(const std::string& key,
                                    const std::function<void(std::string_view)>& take);

  RpcClient& rpc_;
  FileSystem& fs_;
};

}  // namespace waypost
