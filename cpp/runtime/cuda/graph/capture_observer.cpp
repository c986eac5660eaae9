#include "cpp/runtime/cuda/graph/capture_observer.h"

#include <torch/csrc/autograd/variable.h>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/graph/workspaces.h"
#include "cpp/runtime/obstacle.h"

namespace tchk::gpu {
namespace {

constexpr const char* kSpoiledOutsideOps =
    "CUDA gave the capture up between two ops, as it does when any thread synchronizes the whole "
    "device; wait for a Stream or an Event instead, outside the capture";
constexpr const char* kForkedOnOldLibtorch =
    " runs on a second stream, which a graph can do from libtorch 2.10 on; before that it would "
    "share cuBLAS's scratch with that stream's other work";

// The node that adds to a parameter's gradient runs on the stream where it was made, and lives as
// long as any loss that leads to it. After this, the next use of the parameter makes a new one.
void forget_gradient_node(const Tensor& parameter) {
  auto& autograd = *torch::autograd::impl::get_autograd_meta(parameter);
  const std::lock_guard lock(autograd.mutex_);
  autograd.grad_accumulator_.reset();
}

}  // namespace

CaptureObserver::CaptureObserver(c10::cuda::CUDAStream stream, Footprint& footprint,
                                 Hazards& hazards)
    : stream_(stream), footprint_(footprint), hazards_(hazards) {
  observing_.emplace(static_cast<Observer&>(*this));
}

CaptureObserver::~CaptureObserver() {
  observing_.reset();
  // These are in the graph's pool, and so stay the graph's alone.
  for (const cudaStream_t stream : streams_) free_workspaces(stream);
  for (const auto& [key, parameter] : parameters_) {
    if (const Tensor live = locked(parameter); live.defined()) forget_gradient_node(live);
  }
}

std::optional<std::string> CaptureObserver::fault() const {
  return !is_fault_final_ && is_spoiled() ? kSpoiledOutsideOps : fault_;
}

bool CaptureObserver::is_spoiled() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream_, &status);
  return status != cudaStreamCaptureStatusActive;
}

void CaptureObserver::before(const ObservedOp& op) {
  const std::lock_guard lock(mutex_);
  footprint_.note_inputs(op);
  const std::optional<Invocation> call = op.invocation();
  hazards_.before(op, call);

  const auto current = c10::cuda::getCurrentCUDAStream(stream_.device_index());
  if (streams_.count(current) == 0 && is_capturing(current)) {
    streams_.insert(current);
    // The stream's eager work and other graphs would share it.
    free_workspaces(current);
    if (!compat::kWorkspacesCanBeFreed && current != stream_ && !is_fault_final_) {
      fault_ = c10::str(op.name(), kForkedOnOldLibtorch);
      is_fault_final_ = true;
    }
  }
  op.for_each_input([&](const Tensor& t) {
    if (is_parameter(t) && parameters_.try_emplace(t.unsafeGetTensorImpl(), weak(t)).second) {
      forget_gradient_node(t);
    }
  });

  if (op.is_outermost() && !is_fault_final_) {
    take_obstacle();
    is_fault_final_ = is_spoiled();
    fault_ = is_fault_final_ ? std::optional<std::string>(kSpoiledOutsideOps) : std::nullopt;
  }
  if (const auto obstacle = call ? obstacle_in(*call) : std::nullopt) note_obstacle(*obstacle);
}

void CaptureObserver::after(const ObservedOp& op, bool has_thrown) {
  const std::lock_guard lock(mutex_);
  footprint_.note_outputs(op);
  hazards_.after(op);
  // A library may leave its error behind, and the cudaMallocAsync backend aborts if it meets one.
  if (has_thrown) cudaGetLastError();

  if (!op.is_outermost() || is_fault_final_) return;
  is_fault_final_ = is_spoiled();
  const std::optional<Obstacle> obstacle = take_obstacle();
  if (obstacle && (has_thrown || is_fault_final_)) {
    fault_ = obstacle->explain(op.name());
  } else if (is_fault_final_) {
    fault_ = c10::str(op.name(), " either waits for the GPU, or starts a library or makes a plan, ",
                      "which a graph cannot do; run it once before the capture, on this thread ",
                      "and with the same shapes, and if it still fails, call it outside the graph");
  }
}

void CaptureObserver::before_elsewhere(const ObservedOp& op) {
  const std::lock_guard lock(mutex_);
  hazards_.other_threads.before(op, op.invocation(), /*is_captured=*/false);
}

void CaptureObserver::after_elsewhere(const ObservedOp& op) {
  const std::lock_guard lock(mutex_);
  hazards_.other_threads.after(op, /*is_captured=*/false);
}

}  // namespace tchk::gpu
