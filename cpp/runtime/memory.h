// The figures of a GPU's memory, and its cache.
#pragma once

#include <c10/core/Device.h>

namespace tchk::runtime {

uint64_t allocated_bytes(c10::Device device);
uint64_t reserved_bytes(c10::Device device);
uint64_t free_bytes(c10::Device device);
uint64_t peak_bytes(c10::Device device);
void reset_peak(c10::Device device);
void empty_cache();

}  // namespace tchk::runtime
