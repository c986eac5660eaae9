// Where ops are deferred.
#pragma once

#include <c10/core/DeviceType.h>

#include <atomic>

namespace tchk::deferred {

// Tests can choose the CPU instead, where there are no graphs.
inline std::atomic<c10::DeviceType> deferred_device_type = c10::kCUDA;

}  // namespace tchk::deferred
