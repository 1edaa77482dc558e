#include "cluster/driver_store.h"

#include "base/fail.h"
#include "base/random.h"
#include "cluster/file_service.h"
#include "fs/files.h"

namespace waypost {

std::optional<std::uint32_t> DriverStore::read(const std::string& key,
                                               const std::function<void(std::string_view)>& take) {
  for (std::uint64_t offset = 0;; offset += kChunkBytes) {
    const auto [mode, bytes] = rpc_.call("read", Value::Map{{"key", key}, {"offset", offset}});
    if (mode.is_null()) return std::nullopt;
    take(bytes);
    if (bytes.size() < kChunkBytes) return static_cast<std::uint32_t>(mode.count());
  }
}

std::optional<std::string> DriverStore::get(const std::string& key) {
  std::string whole;
  if (!read(key, [&](std::string_view bytes) { whole += bytes; })) return std::nullopt;
  return whole;
}

bool DriverStore::download(const std::string& key, const std::string& path) {
  const std::string temporary = text("{}.{:08x}{}", path, fresh_entropy() >> 32U, kTransientSuffix);
  std::optional<std::uint32_t> mode;
  const std::optional<Error> error = error_of([&] {
    const std::unique_ptr<File> file = create_new(fs_, temporary);
    mode = read(key, [&](std::string_view bytes) { file->append(bytes); });
    if (!mode) return;
    fs_.set_mode(temporary, *mode);
    fs_.replace(temporary, path);
  });
  fs_.remove(temporary);
  if (error) throw Error(*error);
  return mode.has_value();
}

bool DriverStore::copy(const std::string& from, const std::string& to) {
  return rpc_.call("link", Value::Map{{"from", from}, {"key", to}}).value.is_true();
}

void DriverStore::upload(const std::string& key, const std::string& path) {
  const std::unique_ptr<File> file = open_existing(fs_, path);
  const FileInfo info = file->info();
  std::string chunk(std::min<std::uint64_t>(info.size, kChunkBytes), '\0');
  for (std::uint64_t offset = 0;; offset += kChunkBytes) {
    const std::size_t size = file->read(offset, chunk);
    const bool is_last = size < kChunkBytes || offset + size >= info.size;
    rpc_.call(
        "write",
        Value::Map{{"key", key}, {"offset", offset}, {"is_last", is_last}, {"mode", info.mode}},
        std::string_view(chunk).substr(0, size));
    if (is_last) return;
  }
}

std::vector<ObjectStore::Entry> DriverStore::list(const std::string& directory) {
  const Value rows = rpc_.call("list", Value::Map{{"key", directory}}).value;
  std::vector<Entry> entries;
  for (const Value& row : rows.list()) {
    entries.push_back({row.list().at(0).string(), row.list().at(1).count()});
  }
  return entries;
}

void DriverStore::remove(const std::vector<std::string>& keys) {
  rpc_.call("remove", Value::Map{{"keys", Value::list_of(keys)}});
}

void DriverStore::put(const std::string& key, std::string_view /*bytes*/) {
  refuse("A node cannot put {} on the controller's machine.", key);
}

bool DriverStore::put_if_absent(const std::string& key, std::string_view bytes) {
  put(key, bytes);
  return false;
}

}  // namespace waypost
