#include "cpp/graphed/inspector.h"

#include "cpp/graphed/signature.h"
#include "cpp/runtime/obstacle.h"

namespace tchk::graphed {
namespace {

uintptr_t current_stream(c10::Device gpu) {
  return reinterpret_cast<uintptr_t>(runtime::stream_of(gpu));
}

}  // namespace

Inspector::Inspector(TensorPtrs inputs, const Trace* earlier, const Origins& origins)
    : origins_(origins),
      signature_(signature_of(inputs)),
      knows_parameters_(earlier != nullptr),
      gpu_(earlier ? earlier->gpu : std::nullopt) {
  for (const Tensor* input : inputs) {
    if (!input->is_cuda()) {
      object("input ", inputs_.size(),
             " is not on a GPU, so a graph cannot read it; move it there before the call, with "
             "to_device");
    }
    check_device(*input);
    inputs_.push_back(*input);
  }
  if (gpu_) first_stream_ = current_stream(*gpu_);
  if (gpu_ && !is_captured_) random_start_ = runtime::random_position(*gpu_);
  take_obstacle();
}

void Inspector::before(const ObservedOp& op) {
  if (random_start_ && is_random(op.record)) check_seed();
  if (!op.is_outermost()) return;
  check_obstacle({});
  outermost_op_ = op.name();
  op.for_each_input([&](const Tensor& t) {
    if (op.only_detaches()) {
      if (knows_parameters_ && !origins_.is_known(t)) unknown_detached_.push_back(weak(t));
      return;
    }
    check_device(t);
    if (t.is_cuda()) check_stream();
    if (t.is_cpu() && t.numel() > 1 && !op.is_script() && !origins_.is_made_in_run(t)) {
      object(op.name(),
             " uses a CPU tensor, and a graph would not see it change; move it to the GPU");
    }
  });
}

void Inspector::after(const ObservedOp& op) {
  op.for_each_output([&](const Tensor& t) {
    check_device(t);
    if (t.is_cuda() && op.is_outermost()) check_stream();
  });
  if (drew_on_cpu(op)) {
    object(outermost_op_,
           " draws random numbers on the CPU, which a graph would freeze; draw them on the GPU");
  }
  if (op.is_outermost()) check_obstacle(op.name());
}

void Inspector::check_device(const Tensor& t) {
  if (!t.is_cuda()) return;
  if (!gpu_) gpu_ = t.device();
  if (gpu_ != t.device()) {
    object("it uses both ", *gpu_, " and ", t.device(), "; use a Graphed for each GPU");
  }
}

void Inspector::check_stream() {
  if (!first_stream_) return;
  const uintptr_t stream = current_stream(*gpu_);
  if (stream == *first_stream_ || streams_.count(stream) > 0) return;
  missed_work_ =
      outermost_op_ +
      " runs on a stream that would not be part of the capture; have that stream wait for an event "
      "of the current one first, with Stream::wait, or call Graphed in its scope";
  object(missed_work_);
}

void Inspector::check_seed() {
  const runtime::RandomPosition start = *std::exchange(random_start_, std::nullopt);
  const runtime::RandomPosition now = runtime::random_position(*gpu_);
  if (now.seed != start.seed || now.offset < start.offset) {
    object("it sets the random seed, which a replay would not; call manual_seed before the call");
  }
}

// In a capture the obstacle is an error, which the capture explains.
void Inspector::check_obstacle(std::string_view op) {
  if (is_captured_) return;
  if (const std::optional<Obstacle> obstacle = take_obstacle()) object(obstacle->explain(op));
}

void Inspector::check_results(TensorPtrs results) {
  check_obstacle({});
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = *results[i];
    if (!result.defined()) continue;
    check_device(result);
    if (!result.is_cuda() || result.layout() != at::kStrided) {
      object("result ", i, " is not a dense GPU tensor; convert it after the call");
    }
  }
}

void Inspector::check_what_is_left(bool ran_backward) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& input = inputs_[i];
    if (ran_backward && input.requires_grad()) {
      object("input ", i,
             " requires a gradient, which a replay would not give it; pass it detached");
    }
    // Only in a capture is the function the one other owner that an input can have.
    if (is_captured_ && (input.use_count() > 1 || runtime::count_owners(weak_storage(input)) > 1)) {
      object("it keeps input ", i,
             ", which a replay would not hand it; keep that outside the function");
    }
  }
  const bool drops_other_gradients = std::any_of(unknown_detached_.begin(), unknown_detached_.end(),
                                                 std::mem_fn(&WeakTensor::expired));
  // A function that also steps leaves no optimizer to be misled.
  if (ran_backward && drops_other_gradients && !origins_.writes_parameters()) {
    object(
        "it drops the gradient of a weight that it does not use, which a replay would leave for "
        "the optimizer to find; call zero_grad outside the function");
  }
  if (signature_of(pointers_to(inputs_)) != signature_) {
    object("it changes an input's shape in place, or leaves a mode such as autocast changed");
  }
  if (const std::optional<std::string> kept = origins_.find_kept()) {
    object("it keeps ", *kept,
           ", which a replay would not hand it; return that tensor, or copy it into one that was "
           "made beforehand");
  }
}

}  // namespace tchk::graphed
