#include "cpp/runtime/cuda/graph/random_state.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include "cpp/compat.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/traits.h"

namespace tchk {
namespace gpu {
namespace {

// Held during each op that may draw, while a capture is under way. Random ops call each other.
std::recursive_mutex draw_mutex;
RandomState* captured_state = nullptr;

}  // namespace

// One op's hold on the generator.
class RandomState::Draw : public at::ObserverContext {
 public:
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& op) {
    // Other libraries' ops seldom say that they draw.
    const OpTraits* traits = OpTraits::of(op);
    if (traits == nullptr) return nullptr;
    const bool is_foreign = !compat::starts_with(traits->name, "aten::");
    if (!traits->is_random() && !(is_foreign && runtime::is_thread_capturing())) return nullptr;
    return std::make_unique<Draw>();
  }

  Draw() {
    RandomState* state = captured_state;
    if (!state || state->is_swapped_in_ || !runtime::is_capturing(state->own_.device())) return;
    state_ = state;
    state_->may_have_drawn_ = true;
    swap(true);
  }

  ~Draw() override {
    if (state_) swap(false);
  }

 private:
  void swap(bool in) {
    const std::lock_guard lock(state_->generator_.mutex());
    state_->generator_.graphsafe_set_state(in ? state_->own_ : state_->usual_);
    state_->is_swapped_in_ = in;
  }

  std::lock_guard<std::recursive_mutex> lock_{draw_mutex};
  RandomState* state_ = nullptr;
};

RandomState::RandomState(c10::DeviceIndex device)
    : generator_(at::cuda::detail::getDefaultCUDAGenerator(device)),
      usual_(generator_.graphsafe_get_state()),
      own_(at::cuda::detail::createCUDAGenerator(device)) {}

RandomState::Capture::Capture(RandomState& state)
    : callback_(at::addGlobalCallback(
          at::RecordFunctionCallback(Draw::begin).scopes({at::RecordScope::FUNCTION}))) {
  const std::lock_guard lock(draw_mutex);
  captured_state = &state;
}

RandomState::Capture::~Capture() {
  at::removeCallback(callback_);
  const std::lock_guard lock(draw_mutex);
  captured_state = nullptr;
}

void RandomState::begin_capture(c10::function_ref<void()> begin) {
  const std::lock_guard drawing(draw_mutex);
  // Also holding this keeps out the ops that were under way before the locking began.
  const std::lock_guard lock(generator_.mutex());
  generator_.graphsafe_set_state(own_);
  const auto swap_back = c10::make_scope_exit([&] { generator_.graphsafe_set_state(usual_); });
  begin();
}

void RandomState::end_capture() {
  if (!may_have_drawn_) return;
  offsets_per_replay_ = own_.get<at::CUDAGeneratorImpl>()->philox_cuda_state(0).offset_intragraph_;
}

void RandomState::prepare_replay() {
  if (offsets_per_replay_ == 0) return;
  const std::lock_guard lock(generator_.mutex());
  const uint64_t offset = usual_.get_offset();
  usual_.set_offset(offset + offsets_per_replay_);
  own_.set_current_seed(usual_.current_seed());
  own_.set_offset(offset);
}

}  // namespace gpu

std::unique_lock<std::recursive_mutex> runtime::lock_generator() {
  return std::unique_lock(gpu::draw_mutex);
}

}  // namespace tchk
