#pragma once

#include <ATen/Context.h>

namespace tchk::deferred {

// The settings of the process that change what an op returns, as bits. Their setters flush all
// queues first: see interposed.cpp.
enum class Settings : uint8_t {};

inline Settings current_settings() {
  const at::Context& context = at::globalContext();
  return static_cast<Settings>(context.deterministicAlgorithms() |
                               context.deterministicAlgorithmsWarnOnly() << 1 |
                               context.userEnabledCuDNN() << 2 | context.benchmarkCuDNN() << 3);
}

}  // namespace tchk::deferred
