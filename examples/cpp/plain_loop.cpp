// The checkpoint store with no tuner. Each run trains five steps further.
#include <waypost/checkpoint_manager.h>

#include <fstream>
#include <iostream>

int main(int count, char** arguments) try {
  waypost::CheckpointManager manager(
      count > 1 ? arguments[1] : "runs/plain_loop",
      waypost::Retention{.num_to_keep = 1, .score_attribute = "loss", .lower_is_better = true});
  int step = 0;
  if (const auto latest = manager.latest()) std::ifstream(latest->path() / "step") >> step;

  for (const int goal = step + 5; step < goal;) {
    const std::filesystem::path directory = manager.staging_dir();
    std::ofstream(directory / "step") << ++step;
    manager.save(directory, {{"loss", (step - 3) * (step - 3)}});
  }
  std::cout << "At step " << step << "; the best is " << manager.best()->path() << '\n';
} catch (const waypost::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
