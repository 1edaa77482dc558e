#include "driver/driver_commands.h"

#include "fs/files.h"

namespace waypost {
namespace {

std::string error_text(const Value& error) {
  if (!error["traceback"].is_null()) return error["traceback"].string();
  const std::string output = error["output"].is_null() ? "" : error["output"].string() + "\n";
  return text("{}{}: {}\n", output, error.at("type").string(), error.at("message").string());
}

BackgroundStore::Done warn_on_error(Console& console, std::string context) {
  return [&console, context = std::move(context)](const std::optional<Error>& error) {
    if (error) console.notice(text("{} {}", context, error->what()));
  };
}

}  // namespace

void delete_checkpoint(BackgroundStore& store, const ExperimentDirectory& directory,
                       Console& console, const command::DeleteCheckpoint& deletion) {
  store.remove(
      join_path(directory.trial_path(deletion.directory), deletion.name),
      warn_on_error(console,
                    "An old checkpoint could not be deleted. The next resume will try again."));
}

void record_error(BackgroundStore& store, const ExperimentDirectory& directory, Console& console,
                  const command::RecordError& record) {
  store.run(
      [&directory, record] {
        const std::string path = directory.trial_path(record.directory);
        directory.fs().make_directory(path);
        directory.fs()
            .open_to_append(join_path(path, "error.txt"))
            ->append(error_text(record.error));
      },
      warn_on_error(console,
                    "A trial's error.txt could not be written. The journal still has the error."));
}

}  // namespace waypost
