#pragma once

#include <c10/core/Device.h>

#include <memory>

namespace tchk::gpu {

// Keeps libtorch from evicting a GPU's cuFFT plans while the result lives. A graph that has
// captured a transform uses its plan's memory.
std::shared_ptr<void> keep_fft_plans(c10::DeviceIndex device);

}  // namespace tchk::gpu
