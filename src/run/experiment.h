#pragma once

#include <condition_variable>
#include <exception>

#include "base/patient_filesystem.h"
#include "run/node_agent.h"
#include "run/progress.h"

namespace waypost {

struct ExperimentOptions {
  std::string path;  // Absolute.
  Value settings;
  bool resume = false;
  ResumeChoices choices;
  ClaimOptions claim;
  SearchHooks hooks;
  // Amounts that replace what the machine is found to have. More GPUs than it has are fake ones.
  Value capacity = Value::Map();
  AgentOptions agent;  // Its GPUs are filled in, and its snapshot cap if that is 0.
};

// A search, running on a thread of its own: the loop that joins controller, journal and executor.
class Experiment {
 public:
  // Opens or creates the experiment and starts it. Bad settings throw before anything is written.
  explicit Experiment(ExperimentOptions options);
  // Halts it, if it is still running, and waits.
  ~Experiment();
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  // True once it has ended, with no process left and the journal released.
  bool wait(double seconds);
  // Has each trial save at its next save point, and ends by the exit deadline.
  void drain();
  // Kills the workers, finishes the writes and ends.
  void halt();
  // Progress::take, and what the console holds.
  Value progress();
  // Once it has ended. Throws whatever ended it early.
  std::shared_ptr<const ExperimentState> outcome() const;

 private:
  void run(AgentOptions agent);
  void run_loop(Executor& executor);
  bool decide();
  void tick(Executor& executor);
  void record_and_execute(Executor& executor);

  Console console_;
  RoomWatch room_{console_};
  PatientFileSystem fs_;
  ExperimentDirectory directory_;
  double exit_deadline_s_ = 0;
  bool disk_is_full_ = false;
  Poller poller_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Store> store_;
  std::vector<Event> events_;
  std::exception_ptr failure_;

  std::mutex mutex_;  // Guards the controller and the progress against readers.
  std::unique_ptr<Controller> controller_;
  std::unique_ptr<Progress> progress_;

  std::mutex end_mutex_;
  std::condition_variable end_signal_;
  bool ended_ = false;
  std::jthread thread_;
};

}  // namespace waypost
