// All that the layers above need from CUDA. cuda/ implements it, or none/ in a build with no CUDA.
#pragma once

#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "cpp/runtime/error.h"
#include "cpp/runtime/graph.h"
#include "cpp/runtime/replay.h"
#include "cpp/runtime/stream.h"
#include "cuda/core/launch.h"

namespace tchk::runtime {

// Whether this build can use CUDA and a GPU is present.
bool is_available();
// Whether `device` is a GPU that this build has code for.
bool has_kernels(c10::Device device);

// Whether the tests have run on this kind of GPU, with this libtorch.
bool is_tested(c10::Device device);
// Those on which the process has a CUDA context.
std::vector<c10::Device> gpus_in_use();

struct GpuFacts {
  std::string name;
  int major;
  int minor;
  uint64_t bytes;
  // Only a GPU that is in use is tried.
  bool refuses_kernels;
};

struct CudaFacts {
  int runtime_version = 0;
  int driver_version = 0;
  // Why CUDA could not list the GPUs.
  std::string failure;
  std::vector<GpuFacts> gpus;
};

// Makes no CUDA context.
CudaFacts cuda_facts();

// These three throw unless `device` is a GPU.
std::shared_ptr<Stream> new_stream(c10::Device device, int32_t priority);
std::shared_ptr<Stream> current_stream(c10::Device device);
std::unique_ptr<Graph> begin_capture(c10::Device device);
// Null unless this build has kernels for the stream's device.
std::unique_ptr<ReplayPool> new_replay_pool(c10::Stream stream);

void check(kernels::Status status);
kernels::Stream stream_of(c10::Device device);
// Keeps libtorch from reusing the memory under `t` until the current stream is past this point.
// `t` is on the GPU or in one of libtorch's cached pinned blocks.
void keep_for_stream(const Tensor& t, c10::Device device);
// An event at the end of the device's current stream.
EventPtr record(c10::Device device);
void make_stream_wait(c10::Device device, const Event& event);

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
// Comes before any wait, and before the op changes anything: throws during capture, and honours
// the sync debug mode.
void announce_wait();
// Whether no capture or sync debug mode forbids a wait on the device's current stream.
bool may_wait(c10::Device device);
void set_sync_debug_mode(uint8_t mode);
// Waits for every stream of every GPU in use, unless that would spoil a user's capture.
void wait_for_gpus_unless_capturing();
kernels::Status synchronize(kernels::Stream stream);
// Spins until work on `stream` has replaced a negative word in pinned memory, and returns it.
int64_t await_word(const int64_t* word, kernels::Stream stream);

// Surrounds a wait for a whole device, which CUDA refuses while any thread captures. It waits for
// the capture under way to end, and holds later ones back. A user's code in a capture may in turn
// be waiting for this thread, so after some seconds it goes ahead.
class DeviceWait {
 public:
  DeviceWait();
  ~DeviceWait();
  DeviceWait(const DeviceWait&) = delete;
  DeviceWait& operator=(const DeviceWait&) = delete;

  // Whether no capture is under way.
  explicit operator bool() const { return holds_captures_back_; }

 private:
  bool holds_captures_back_ = false;
};

// CUDA's profiler crashes if it starts or stops while another thread works on a graph.
inline std::shared_mutex& profiler_mutex() {
  // Never destroyed: graphs can be dropped while the process exits.
  static auto* mutex = new std::shared_mutex;
  return *mutex;
}
inline auto apart_from_profiler() { return std::shared_lock(profiler_mutex()); }

// A capture on any thread takes the generator for its own random ops, in turn with those of other
// threads. Ops take their turn themselves, unless their thread has switched RecordFunction off.
std::unique_lock<std::recursive_mutex> take_turn_to_draw();

// Host memory that is all zeros, and fit to be pinned.
c10::DataPtr allocate_zeros(size_t bytes);
// Where the GPU sees a host tensor's first element, or null unless its whole storage is pinned
// and writable.
void* mapped_address(const Tensor& host);
// Whether a host storage was made over memory that it does not free, as by `from_blob`.
bool is_borrowed(const c10::Storage& storage);
// Pins a host tensor's storage until it is freed, if it is not pinned already.
void pin(const Tensor& host);
// Spares the thread that frees a storage the unpinning, even if the GPUs are idle then.
void unpin_in_background(const c10::Storage& storage);
// aten has just queued a non-blocking copy to or from `host`, on the device's current stream.
void note_stock_copy(const Tensor& host, c10::Device device);
// The end of `last`, which may be null, and of all such copies of the storage of `host`.
EventPtr after_stock_copies(const Tensor& host, const EventPtr& last);

uint64_t allocated_bytes(c10::Device device);
uint64_t reserved_bytes(c10::Device device);
uint64_t free_bytes(c10::Device device);
uint64_t peak_bytes(c10::Device device);
void reset_peak(c10::Device device);
void empty_cache();

// Holds the process's exit back until `allow_exit` on the same thread. False if it has begun.
bool delay_exit();
void allow_exit();

}  // namespace tchk::runtime
