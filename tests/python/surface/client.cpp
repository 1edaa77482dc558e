// Uses every public declaration, as a program written for release 0.1 does. Only add to it.
#include <waypost/checkpoint_manager.h>
#include <waypost/error.h>
#include <waypost/metrics.h>
#include <waypost/trial.h>

#include <cerrno>
#include <fstream>

namespace {

using waypost::ErrorKind;

static_assert(ErrorKind::kInvalid < ErrorKind::kStorage && ErrorKind::kDamaged < ErrorKind::kBusy &&
              ErrorKind::kUnsupported < ErrorKind::kRuntime);

double number_in(const std::filesystem::path& file) {
  double number = 0;
  std::ifstream(file) >> number;
  return number;
}

waypost::Metrics use_a_manager(const std::filesystem::path& directory) {
  waypost::CheckpointManager manager(directory, waypost::Retention{.num_to_keep = 1,
                                                                   .score_attribute = "loss",
                                                                   .lower_is_better = true,
                                                                   .max_bytes = 1000000});
  for (const double loss : {2, 1, 3}) {
    const std::filesystem::path staged = manager.staging_dir();
    std::ofstream(staged / "loss") << loss;
    manager.save(staged, {{"loss", loss}});
  }
  manager.wait();
  waypost::Metrics found;
  if (const std::optional<waypost::Checkpoint> latest = manager.latest()) {
    found["latest"] = number_in(latest->path() / "loss");
  }
  if (const auto best = manager.best()) found["best"] = number_in(best->path() / "loss");
  return found;
}

bool catches_an_error(const waypost::Trial& trial) {
  try {
    trial.number("absent");
  } catch (const waypost::Error& error) {
    const waypost::Error own(ErrorKind::kStorage, error.what(), ENOSPC);
    return error.kind() == ErrorKind::kInvalid && own.system_code() == ENOSPC;
  }
  return false;
}

}  // namespace

int main() {
  if (!waypost::Trial::is_in_search()) return 2;
  waypost::Trial trial;
  if (trial.restore_dir() || trial.id().empty() || !trial.flag("on")) return 3;
  if (!catches_an_error(trial) || !trial.report(use_a_manager(trial.text("store")))) return 4;
  std::ofstream(trial.staging_dir() / "seed") << trial.seed();
  const double product = trial.number("rate") * static_cast<double>(trial.integer("net/depth"));
  return trial.report_with_checkpoint({{"product", product}}) ? 0 : 5;
}
