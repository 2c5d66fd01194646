#include "bindings/stop_flag.hpp"

namespace jumar::bindings {

void StopFlag::set(bool value) {
  std::vector<Request> to_cancel;
  {
    const std::lock_guard lock(mutex_);
    is_set_ = value;
    if (value) to_cancel.swap(watched_);
  }
  for (const Request& request : to_cancel) request.cancel();
}

void StopFlag::watch(const Request& request) {
  {
    const std::lock_guard lock(mutex_);
    if (!is_set_) {
      std::erase_if(watched_, [](const Request& watched) { return watched.done(); });
      watched_.push_back(request);
      return;
    }
  }
  request.cancel();
}

void StopFlag::check() const {
  if (is_set_) throw Error(ErrorCode::Cancelled, "the run was cancelled, because its terminate flag is set");
}

}  // namespace jumar::bindings
