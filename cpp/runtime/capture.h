// What other code has to know of, or do for, a graph that is being captured.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>

namespace tchk::runtime {

// Whether the device's current stream is being captured in a graph.
bool is_capturing(c10::Device device);
// Whether this thread captures a graph, or works for one that does.
bool is_thread_capturing();
// A thread that captures may not even ask CUDA for memory, for any stream. While the result lives
// it may, so that it can launch other threads' work. That work must not wait for the GPU.
std::shared_ptr<void> relax_capture();
// Has each replay of the `Graph` that this thread captures call `prepare` first.
void before_each_replay(std::function<void()> prepare);
// Throws if this thread captures. `reason` completes "cannot be captured because it".
void refuse_in_capture(const char* reason);

// CUDA's profiler crashes if it starts or stops while another thread works on a graph.
inline std::shared_mutex& profiler_mutex() {
  // Never destroyed: graphs can be dropped while the process exits.
  static auto* mutex = new std::shared_mutex;
  return *mutex;
}
inline auto apart_from_profiler() { return std::shared_lock(profiler_mutex()); }

// A capture on any thread takes the generator for its own random ops, in turn with those of other
// threads. Ops lock it themselves, unless their thread has switched RecordFunction off.
std::unique_lock<std::recursive_mutex> lock_generator();

}  // namespace tchk::runtime
