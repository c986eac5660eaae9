// A graph's own random state.
//
// A captured kernel reads its seed and offset from GPU memory, which libtorch shares among all
// graphs of one generator. And while a generator is set up for a capture, no other thread can draw
// from it. So each graph has a state of its own, which stands in for the generator's only during
// the captured ops that draw. A replay takes its numbers from the generator, as eager ops would.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>

namespace tchk::gpu {

// All but `prepare_replay` are for the holder of the CaptureLock.
class RandomState {
 public:
  explicit RandomState(c10::DeviceIndex device);

  // While it lives, captured ops draw from `state`, and the draws of other threads take turns with
  // them. It does not see an op that is already under way.
  class Capture {
   public:
    explicit Capture(RandomState& state);
    ~Capture();
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;

   private:
    at::CallbackHandle callback_;
  };

  // libtorch's graph adopts the state that the generator has during `begin`.
  void begin_capture(c10::function_ref<void()> begin);
  // Comes while the current stream still captures.
  void end_capture();
  void prepare_replay();

 private:
  class Draw;

  at::Generator generator_;
  // Handles of the generator's usual state, and of ours.
  at::Generator usual_, own_;
  bool is_swapped_in_ = false;
  bool may_have_drawn_ = false;
  uint64_t offsets_per_replay_ = 0;
};

}  // namespace tchk::gpu
