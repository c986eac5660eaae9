// The settings of the process that change what a kernel computes, and that a program can change
// without our hearing of it.
#pragma once

#include <ATen/Context.h>

namespace tchk::deferred {

struct Settings {
  static Settings current() {
    const at::Context& context = at::globalContext();
    return {context.deterministicAlgorithms(), context.deterministicAlgorithmsWarnOnly(),
            context.userEnabledCuDNN(), context.benchmarkCuDNN()};
  }

  void apply() const {
    at::Context& context = at::globalContext();
    context.setDeterministicAlgorithms(is_deterministic, only_warns);
    context.setUserEnabledCuDNN(uses_cudnn);
    context.setBenchmarkCuDNN(benchmarks_cudnn);
  }

  uint64_t bits() const {
    return is_deterministic | only_warns << 1 | uses_cudnn << 2 | benchmarks_cudnn << 3;
  }
  bool operator!=(const Settings& other) const { return bits() != other.bits(); }

  bool is_deterministic = false;
  bool only_warns = false;
  bool uses_cudnn = false;
  bool benchmarks_cudnn = false;
};

}  // namespace tchk::deferred
