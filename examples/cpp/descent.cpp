// Gradient descent as a trial that can be paused and cloned. sweep.yaml runs it under PBT.
#include <waypost/trial.h>

#include <fstream>

int main() {
  waypost::Trial trial;
  const double rate = trial.number("lr");
  int step = 0;
  double x = 10;
  if (const auto saved = trial.restore_dir()) std::ifstream(*saved / "state") >> step >> x;

  while (step++ < 12) {
    x -= rate * 2 * x;
    std::ofstream(trial.staging_dir() / "state") << step << ' ' << x;
    if (!trial.report_with_checkpoint({{"loss", x * x}, {"lr", rate}})) break;
  }
}
