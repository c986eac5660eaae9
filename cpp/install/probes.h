// The calls that the self-check makes.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

namespace tchk::install {

// Makes stock calls of every op in the override table, on the device's current stream. After each
// it says whether aten alone gives the same result. Two calls that both fail count as the same.
void run_probes(c10::Device device, c10::function_ref<void(bool agrees)> on_result);

}  // namespace tchk::install
