// Readies each op for being captured, and finds out which one spoiled a capture.
#pragma once

#include <mutex>

#include "cpp/runtime/cuda/graph/footprint.h"
#include "cpp/runtime/cuda/graph/hazards.h"

namespace tchk::gpu {

class CaptureObserver final : Observer {
 public:
  // `stream` is capturing.
  CaptureObserver(c10::cuda::CUDAStream stream, Footprint& footprint, Hazards& hazards);
  // Must come before the capture ends.
  ~CaptureObserver() override;

  // Why CUDA has given the capture up, or else why the last op could not be captured, if so.
  std::optional<std::string> fault() const;
  // Whether the capture must fail for that reason, even if CUDA accepts it.
  bool is_fault_final() const { return is_fault_final_; }

 private:
  void before(const ObservedOp& op) override;
  void after(const ObservedOp& op, bool has_thrown) override;
  void before_elsewhere(const ObservedOp& op) override;
  void after_elsewhere(const ObservedOp& op) override;
  bool is_spoiled() const;

  c10::cuda::CUDAStream stream_;
  Footprint& footprint_;
  Hazards& hazards_;
  std::mutex mutex_;
  // Those that have joined the capture.
  std::unordered_set<cudaStream_t> streams_;
  std::unordered_map<const c10::TensorImpl*, WeakTensor> parameters_;
  std::optional<std::string> fault_;
  bool is_fault_final_ = false;
  std::optional<Observation> observing_;
};

}  // namespace tchk::gpu
