// Holds a kernel that crosses PCIe under the link's speed, so that its accesses do not queue up in
// front of other kernels'. The kernel works in rounds, in each of which every thread moves a
// little.
#pragma once

#include "cuda/core/launch.cuh"

namespace tchk::kernels {

struct Pace {
  // When this warp's first round is due. The warps are spread evenly over a round.
  __device__ __forceinline__ uint32_t start() const {
    if (nanoseconds == 0) return 0;
    const uint32_t warps = gridDim.x * blockDim.x / kWarpSize;
    return now() + nanoseconds * (warp_id() * gridDim.x + blockIdx.x) / warps;
  }

  // A time that has passed wraps around to a large difference. So does a jump of the clock.
  __device__ __forceinline__ void begin_round(uint32_t& due) const {
    if (nanoseconds == 0) return;
    while (due - now() <= nanoseconds) continue;
    due += nanoseconds;
  }

  __device__ __forceinline__ void end_round() const {
    if (drains) __threadfence_system();
  }

  // Of a round, or 0 for full speed.
  uint32_t nanoseconds = 0;
  // Whether each round waits for its writes to land. Hosts differ too much in how fast they take
  // parts of lines for any one rate to suit those.
  bool drains = false;

 private:
  static __device__ __forceinline__ uint32_t now() {
    uint32_t time;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
    return time;
  }
};

}  // namespace tchk::kernels
