// See fill.h for what try_* means.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

// What a scatter asks of its source's length. Only the first never waits. The last is for
// `t[mask] = source`, which also writes no unselected element back.
enum class SourceRule { kAssertIfShort, kThrowIfShort, kDeclineUnlessExact };

bool try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                         SourceRule rule);

}  // namespace tchk
