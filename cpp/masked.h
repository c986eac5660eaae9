// See fill.h for what try_* means.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

// Whether a selection from `t` can be written straight to `out`, once that is resized.
bool can_receive(const Tensor& out, const Tensor& t, const Tensor& mask);

// Allocates `out` if it is undefined.
bool try_masked_select(const Tensor& t, const Tensor& mask, Tensor& out);

// What a scatter asks of its source's length. Only the first never waits.
enum class SourceRule { kAssertIfShort, kThrowIfShort, kDeclineUnlessExact };

bool try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                         SourceRule rule);

}  // namespace tchk
