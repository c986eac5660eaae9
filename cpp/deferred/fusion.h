// Takes a plan that keeps coming back from its first launch to fused kernels that can be trusted.
#pragma once

#include "cpp/deferred/compiler.h"

namespace tchk::deferred {

class Fusion {
 public:
  // Comes before each launch of the sealed plan. It may wait for the GPU, to check a kernel. True
  // if the steps have changed since the last one.
  bool advance(const Plan& plan, bool is_captured);

  const Steps& steps() const { return is_ready_ ? schedule_->fused : schedule_->unfused; }
  // The same whether the kernels are ready or not, so that later plans are too.
  const std::vector<std::vector<uint32_t>>& parked() const { return schedule_->parked; }

 private:
  // The least of the groups' states, after any checks that can be made now.
  KernelState check_kernels(const Plan& plan);

  std::optional<Schedule> schedule_;
  bool is_probed_ = false, is_scheduled_ = false, is_ready_ = false;
  uint64_t launches_ = 0;
  // A check or a probe that runs out of memory is tried again, ever more rarely.
  uint64_t next_check_ = 0;
  uint64_t drops_seen_ = 0;
};

// The compiler's view of a signature. The first call makes it.
const Lowered& lowered(Signature& signature, c10::Device device);

}  // namespace tchk::deferred
