#pragma once

#include <map>
#include <optional>

#include "fs/filesystem.h"

namespace waypost {

// An object in a bucket cannot be appended to. What is added to a log there is stored beside it, in
// pieces, until they are merged into it. A copy of the bucket on a disk has the same pieces.

// Returns the path of the piece that holds the log's bytes from `offset` on.
std::string piece_path(const std::string& log, std::uint64_t offset);

// Opens the logs of one directory with their pieces joined on. It keeps the pieces that it has
// read, since they never change. Only one thread at a time may use it.
class PiecedLogs {
 public:
  // Notes which pieces there are. `names` is a listing of the directory.
  void find_pieces(const std::string& directory, const std::vector<std::string>& names);
  // Returns null if there is no such log.
  std::unique_ptr<File> open(FileSystem& fs, const std::string& log);

 private:
  // By offset. The bytes are absent until they have been read.
  using Pieces = std::map<std::uint64_t, std::optional<std::string>>;

  std::map<std::string, Pieces> pieces_;  // By the log's path.
};

}  // namespace waypost
