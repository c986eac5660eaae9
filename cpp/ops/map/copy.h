// copy_ within one GPU. contiguous, clone, to, reshape and repeat all come here.
#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_copy_(const Tensor& t, const Tensor& source, bool non_blocking);

// Copies to and from the host are not this op's.
inline bool involves_no_host(const Tensor& t, const Tensor& source, bool /*non_blocking*/) {
  return t.is_cuda() && source.is_cuda();
}

// aten's `copy_`. Whether or not we are installed, every stock copy between a GPU and the host
// comes here, so a `HostTensor` can wait for those that are still under way.
Tensor& copy_by_aten(Tensor& t, const Tensor& source, bool non_blocking);

// `_to_copy`, which aten makes of an allocation and a `copy_`. Doing both here spares two
// dispatches.
Outcome<Tensor> try_cast(const Tensor& t, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                         bool, std::optional<at::MemoryFormat>);
// Whether the result differs from a dense `t` in its dtype alone, and a kernel has both dtypes.
bool only_casts(const Tensor& t, std::optional<at::ScalarType> dtype,
                std::optional<at::Layout> layout, std::optional<at::Device> device,
                std::optional<bool> pins, bool non_blocking,
                std::optional<at::MemoryFormat> format);

}  // namespace tchk
