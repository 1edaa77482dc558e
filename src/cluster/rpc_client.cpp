#include "cluster/rpc_client.h"

#include "cluster/wire.h"

namespace waypost {
namespace {

Error controller_gone() { return {ErrorKind::kBusy, "The process that runs the search has gone."}; }

}  // namespace

RpcClient::Answer RpcClient::call(std::string_view method, Value arguments,
                                  std::string_view bytes) {
  std::unique_lock lock(mutex_);
  if (is_closed_) throw controller_gone();
  const std::size_t id = ++next_id_;
  std::future<Answer> answer = waiting_[id].get_future();
  lock.unlock();
  arguments.set("op", "call");
  arguments.set("id", id);
  arguments.set("method", method);
  link_.wait_for_short_backlog();
  link_.send(std::move(arguments), bytes);
  return answer.get();
}

void RpcClient::on_answer(Value message, std::string bytes) {
  const std::scoped_lock lock(mutex_);
  const auto waiter = waiting_.extract(message.at("id").count());
  if (!waiter) return;
  if (const std::optional<Error> error = wire::decode_error(message["error"])) {
    waiter.mapped().set_exception(std::make_exception_ptr(*error));
  } else {
    waiter.mapped().set_value({message.take("value"), std::move(bytes)});
  }
}

void RpcClient::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  for (auto& [id, waiter] : std::exchange(waiting_, {})) {
    waiter.set_exception(std::make_exception_ptr(controller_gone()));
  }
}

}  // namespace waypost
