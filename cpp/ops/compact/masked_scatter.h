#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

// What a masked scatter asks of its source's length. The first is aten's rule, and the only one
// that never waits. The last is for `t[mask] = source`, which also writes no unselected element
// back.
enum class SourceRule { kAssertIfShort, kThrowIfShort, kDeclineUnlessExact };

Outcome<Tensor> try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source);
Outcome<Tensor> try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                                    SourceRule rule);

// Throws if `source` is too short for this many selected elements.
void require_long_enough(const Tensor& source, int64_t selected);

}  // namespace tchk
