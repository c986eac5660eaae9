// Finds what a run does that no graph can, however often it does the same.
#pragma once

#include <unordered_set>

#include "cpp/graphed/origins.h"
#include "cpp/runtime/observer.h"
#include "cpp/runtime/runtime.h"

namespace tchk::graphed {

class Inspector {
 public:
  // `origins` follows the same run. `earlier` may be null.
  Inspector(TensorPtrs inputs, const Trace* earlier, const Origins& origins);

  // `before` comes once `origins` knows the op's arguments.
  void before(const ObservedOp& op);
  void after(const ObservedOp& op);
  void note_wait(uintptr_t stream) { streams_.insert(stream); }
  void check_results(TensorPtrs results);
  // For when the results have been dropped.
  void check_what_is_left(bool ran_backward);

  // The first fault. Empty if there is none.
  const std::string& fault() const { return fault_; }
  // Why a capture would lack some of the run's GPU work. Empty if it would have all.
  const std::string& missed_work() const { return missed_work_; }
  std::optional<c10::Device> gpu() const { return gpu_; }

 private:
  void check_device(const Tensor& t);
  void check_stream();
  void check_seed();
  void check_obstacle(std::string_view op);
  template <class... Parts>
  void object(const Parts&... parts) {
    if (fault_.empty()) fault_ = c10::str(parts...);
  }

  const Origins& origins_;
  std::vector<Tensor> inputs_;
  std::vector<int64_t> signature_;
  bool is_captured_ = runtime::is_thread_capturing();
  bool knows_parameters_;
  std::optional<c10::Device> gpu_;
  std::string outermost_op_;
  std::string fault_;
  std::string missed_work_;
  // Kept until the first op that can draw.
  std::optional<runtime::RandomPosition> random_start_;
  // The stream that the run began on, if its GPU was known then, and those that have waited since.
  std::optional<uintptr_t> first_stream_;
  std::unordered_set<uintptr_t> streams_;
  // If one of these ends with the run, it was the gradient of a parameter that the run does not
  // use.
  std::vector<WeakTensor> unknown_detached_;
};

}  // namespace tchk::graphed
