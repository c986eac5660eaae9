// The calls that the self-check makes.
#pragma once

#include <c10/core/Device.h>

namespace tchk::install {

// Makes stock calls of every op in the override table, on the device's current stream. It passes
// over those that this libtorch refuses.
void run_probes(c10::Device device);

}  // namespace tchk::install
