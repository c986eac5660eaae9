// What the map family's ops share.
#pragma once

#include "cpp/core/launch.h"
#include "cuda/map/map.h"

namespace tchk {

// Some of aten's kernels refuse more.
constexpr size_t kMaxMapDims = 24;

// Nothing for a dtype that the kernels cannot convert.
std::optional<kernels::Dtype> kernel_dtype(at::ScalarType dtype);

// Whether the current GPU rounds to `dtype` as aten does on it. Before sm_80, aten rounds to bf16
// in software, which gives NaN other bits.
Outcome<> covers_rounding_to(at::ScalarType dtype);

}  // namespace tchk
