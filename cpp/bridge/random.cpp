// The state of libtorch's generators. `fuse` defers no op that draws, so it is up to date.
#include <ATen/Context.h>
#include <ATen/core/Generator.h>

#include "cpp/bridge/casts.h"
#include "cpp/core/checks.h"
#include "cpp/runtime/capture.h"

namespace tchk::bridge {
namespace {

template <class Use>
auto with_generator(int64_t device, const Use& use) {
  runtime::refuse_in_capture("reads or sets a generator's state");
  at::Generator generator = at::globalContext().defaultGenerator(device_of(device));
  const auto apart_from_captures = runtime::lock_generator();
  const std::lock_guard lock(generator.mutex());
  return use(generator);
}

}  // namespace

BoxedTensor rng_state(int64_t device) {
  return with_generator(device, [](auto& generator) { return boxed(generator.get_state()); });
}

void set_rng_state(int64_t device, const Tensor& state) {
  // `state` may be the result of a deferred op.
  const deferred::Pause pause({deferred::Reason::kOwnFunction, "set_rng_state"}, {&state});
  require_data(state, "state");
  const int64_t bytes = rng_state(device)->numel();
  if (!state.is_cpu() || state.scalar_type() != at::kByte || state.dim() != 1 ||
      state.numel() != bytes) {
    invalid("`state` must be the ", bytes, " bytes on the CPU that rng_state gives for ",
            device_of(device), ", but is a ", state.scalar_type(), " tensor ", state.sizes(),
            " on ", state.device());
  }
  const Tensor dense = state.contiguous();
  with_generator(device, [&](at::Generator& generator) {
    // A GPU's generator takes the seed before it checks the rest.
    try {
      generator.clone().set_state(dense);
    } catch (const c10::Error& error) {
      invalid("`state` is damaged: ", error.what_without_backtrace());
    }
    generator.set_state(dense);
  });
}

}  // namespace tchk::bridge
