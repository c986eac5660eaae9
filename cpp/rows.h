#pragma once

#include "cpp/launch.h"

namespace tchk {

enum class Listed { kTargets, kSources };

// Copies between the rows in `list` of one tensor and the first rows of the other. All three are
// reachable. `list` is consecutive and valid, with no repeats among targets.
void move_listed_rows(Launch& launch, const Tensor& dst, const Tensor& src, const Tensor& list,
                      Listed listed);

}  // namespace tchk
