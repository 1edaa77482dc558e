#pragma once

#include "base/value.h"
#include "journal/ownership.h"

namespace waypost {

// A directory through which other processes send commands to a journal's owner, one in each file.
// See docs/formats.md. The filesystem must outlive it. Any thread may send, and one may serve.
class Inbox {
 public:
  using Apply = std::function<Value(const std::string& id, const Value& command)>;
  using OnWait = decltype(ClaimOptions::on_wait);
  struct Sending {
    bool is_in_bucket = false;
    // It claims the journal with these options, which make it a brief owner, and serves the inbox.
    std::function<void(const ClaimOptions&)> serve_as_owner;
    // It is called as for a claim, except that the reason may be empty.
    OnWait on_wait;
  };

  Inbox(FileSystem& fs, std::string directory) : fs_(fs), directory_(std::move(directory)) {}

  bool has_commands() const;
  // Applies the commands that have arrived. `make_durable` must put their effects on disk; only
  // then are the senders answered.
  void serve(const Apply& apply, const std::function<void()>& make_durable) const;
  // Returns the command's answer, or throws the refusal. With no live owner, this process becomes
  // one for a moment.
  Value send(const Value& command, const Sending& sending) const;

 private:
  std::string file(const std::string& id, std::string_view suffix) const;

  FileSystem& fs_;
  std::string directory_;
};

}  // namespace waypost
