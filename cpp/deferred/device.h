// Where ops are deferred.
#pragma once

#include <c10/core/Stream.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <optional>

namespace tchk::deferred {

// Tests can choose the CPU instead, where there are no graphs.
inline std::atomic<c10::DeviceType> deferred_device_type = c10::kCUDA;

// Empty for a device that does not exist, which is for aten to report.
inline std::optional<c10::Stream> current_stream_of(c10::Device device) {
  const auto* backend = c10::impl::getDeviceGuardImpl(device.type());
  if (device.index() >= backend->deviceCount()) return std::nullopt;
  return backend->getStream(device.is_cpu() || device.has_index() ? device : backend->getDevice());
}

}  // namespace tchk::deferred
