#include "cpp/deferred/binding.h"

namespace tchk::deferred {

Binding::Binding(const Plan& plan) : moves_(plan.buffers.size()) {
  for (uint32_t b = 0; b < plan.buffers.size(); ++b) {
    const Buffer& buffer = plan.buffers[b];
    if (!buffer.is_input() || buffer.touched.is_empty()) continue;
    fixed_.push_back({b, buffer.address(), buffer.storage.getWeakStorageImpl()});
  }
}

bool Binding::holds_for(const Plan& plan) const {
  return std::all_of(fixed_.begin(), fixed_.end(), [&](const Fixed& input) {
    return plan.buffers[input.buffer].address() == input.address;
  });
}

std::optional<int64_t> Binding::cost_of_sharing(const Plan& plan) const {
  int64_t bytes = 0;
  for (const Fixed& input : fixed_) {
    const Buffer& buffer = plan.buffers[input.buffer];
    if (buffer.address() == input.address) continue;
    if (buffer.must_stay) return std::nullopt;
    const bool is_same =
        input.storage._unsafe_get_target() == buffer.storage.unsafeGetStorageImpl();
    if (!is_same && !input.storage.expired()) bytes += buffer.touched.bytes();
  }
  return bytes;
}

void Binding::widen_to(const Plan& plan) {
  const auto starts_moving = [&](const Fixed& input) -> bool {
    const Buffer& buffer = plan.buffers[input.buffer];
    return moves_[input.buffer] =
               buffer.address() != input.address || (input.storage.expired() && !buffer.must_stay);
  };
  fixed_.erase(std::remove_if(fixed_.begin(), fixed_.end(), starts_moving), fixed_.end());
}

int64_t Binding::copied_bytes(const Plan& plan) const {
  int64_t bytes = 0;
  for (size_t b = 0; b < plan.buffers.size(); ++b) {
    const Buffer& buffer = plan.buffers[b];
    const bool is_copied = buffer.is_input() ? moves_[b] : static_cast<bool>(buffer.storage);
    if (is_copied) bytes += buffer.touched.bytes() + buffer.written.bytes();
  }
  return bytes;
}

}  // namespace tchk::deferred
