// See fill.h for what try_* means.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

// Whether a selection from `t` can be written straight to `out`, once that is resized.
bool can_receive(const Tensor& out, const Tensor& t, const Tensor& mask);

// Allocates `out` if it is undefined.
bool try_masked_select(const Tensor& t, const Tensor& mask, Tensor& out);

// What a scatter does about a source that may be too short.
enum class ShortSource { kWaitAndThrow, kAssertOnDevice };

bool try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                         ShortSource short_source);

}  // namespace tchk
