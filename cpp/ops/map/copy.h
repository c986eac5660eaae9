// copy_ within one GPU. contiguous, clone, to, reshape and repeat all come here.
#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_copy_(const Tensor& t, const Tensor& source, bool non_blocking);

// Copies to and from the host are not this op's.
inline bool involves_no_host(const Tensor& t, const Tensor& source, bool /*non_blocking*/) {
  return t.is_cuda() && source.is_cuda();
}

}  // namespace tchk
