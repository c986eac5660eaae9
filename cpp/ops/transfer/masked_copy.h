// dst = where(mask, src, dst), with each of the three on any device.
#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// The most of one operand that is staged at a time. A power of two, as libtorch's pinned blocks
// are.
constexpr int64_t kOperandStagingBytes = 16 << 20;

// `mask` and `src` broadcast to `dst`.
struct MaskedCopy {
  Tensor dst;
  Tensor mask;
  Tensor src;
};

// Waits if the operands are not all on one device.
void run_masked_copy(const MaskedCopy& copy);
// Into a HostTensor, once `after` is done. Returns the end of the work.
EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after);

bool fits_staging(const Tensor& t);
// Visits parts of the copy that fit the staging. In each, all three have one shape.
void for_each_part(const MaskedCopy& copy, const std::function<void(const MaskedCopy&)>& visit);

// The operands are reachable, with lazy signs within a `sign_flip` of each other.
void launch_masked_copy(Launch& launch, const MaskedCopy& copy);

// For operands of which some are not. Waits.
void stage_masked_copy(const MaskedCopy& copy, c10::Device device);

}  // namespace tchk
