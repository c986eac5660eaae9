#include "cpp/runtime/stream_order.h"

#include "cpp/runtime/capture.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/stream.h"

namespace tchk {

void StreamOrder::join(const std::shared_ptr<StreamOrder>& order, c10::Device device) {
  if (!device.is_cuda() || !runtime::is_available()) return;
  if (runtime::is_thread_capturing()) {
    return runtime::before_each_replay([=] { join(order, device); });
  }
  const std::lock_guard lock(order->mutex_);
  std::shared_ptr<Stream>& last = order->last_;
  if (last && last->unwrap() == current_stream_of(device)) return;
  std::shared_ptr<Stream> current = runtime::current_stream(device);
  if (last) current->wait(*last->record());
  last = std::move(current);
}

c10::OptionalStreamGuard StreamOrder::follow() {
  const std::lock_guard lock(mutex_);
  return c10::OptionalStreamGuard(last_ ? std::optional(last_->unwrap()) : std::nullopt);
}

}  // namespace tchk
