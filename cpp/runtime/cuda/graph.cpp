#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/footprint.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/warnings.h"

namespace tchk {
namespace {

using c10::cuda::CUDAStream;

// A stream that belongs to one graph for the graph's life. A stream from libtorch's pool could be
// another thread's too, whose work would be captured. And cuBLAS keeps a workspace for each
// stream, which two graphs must not share.
class CaptureStream {
 public:
  explicit CaptureStream(c10::DeviceIndex device) : stream_(take(device)) {}
  // The allocator remembers streams, so one is reused and never destroyed.
  ~CaptureStream() {
    const std::lock_guard lock(idle().mutex);
    idle().streams.push_back(stream_);
  }
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;

  CUDAStream get() const { return stream_; }

 private:
  struct Idle {
    std::mutex mutex;
    std::vector<CUDAStream> streams;
  };

  static Idle& idle() {
    static auto* streams = new Idle;
    return *streams;
  }

  static CUDAStream take(c10::DeviceIndex device) {
    const std::lock_guard lock(idle().mutex);
    auto& streams = idle().streams;
    for (auto at = streams.begin(); at != streams.end(); ++at) {
      if (const CUDAStream stream = *at; stream.device_index() == device) {
        streams.erase(at);
        return stream;
      }
    }
    const c10::cuda::CUDAGuard guard(device);
    cudaStream_t stream;
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return c10::cuda::getStreamFromExternal(stream, device);
  }

  CUDAStream stream_;
};

std::atomic<bool> has_dead_pools = false;

// libtorch keeps a dead graph's pools until its caches are emptied, which a capture that runs out
// of memory cannot do. Called with the CaptureTurn held.
void reclaim_dead_pools() {
  if (!has_dead_pools.exchange(false)) return;
  // With expandable segments libtorch waits only for the stream that allocated the memory. A dead
  // graph's may still be in use on another, as the seed that a failed capture wrote is.
  gpu::wait_for_gpus();
  c10::cuda::CUDACachingAllocator::emptyCache();
  // A host pool is only its bookkeeping, and the pinned cache is slow to fill again.
  constexpr int kReclaimsPerHostReclaim = 64;
  static uint64_t reclaims = 0;
  if (++reclaims % kReclaimsPerHostReclaim == 0) at::getHostAllocator(at::kCUDA)->empty_cache();
}

// All that a replay needs.
struct Recording {
  explicit Recording(c10::DeviceIndex device) : stream(device) {}
  ~Recording() { has_dead_pools = true; }

  CaptureStream stream;
  gpu::Footprint footprint;
  at::cuda::CUDAGraph graph;
};

template <class Action>
bool succeeds(const Action& action) {
  try {
    action();
    return true;
  } catch (const std::exception&) {
    cudaGetLastError();
    return false;
  }
}

// A capture under way on this thread.
class Capture {
 public:
  explicit Capture(Recording& recording)
      : recording_(recording),
        caller_(c10::cuda::getCurrentCUDAStream(recording.stream.get().device_index())),
        stream_guard_(recording.stream.get()) {
    // Beginning a capture really runs a reset of the random generator, which replays also use.
    order(caller_, recording_.stream.get());
    recording_.graph.capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    recording_.footprint.start_observing();
  }

  ~Capture() {
    if (!ended_) succeeds([&] { end(); });
  }

  void end() {
    ended_ = true;
    recording_.footprint.stop_observing();
    // An empty graph is no fault.
    const SilencedWarnings silenced;
    try {
      recording_.graph.capture_end();
    } catch (const std::exception&) {
      undo_failed_capture();
      throw;
    }
    order(recording_.stream.get(), caller_);
  }

 private:
  static void order(CUDAStream first, CUDAStream second) {
    gpu::wait_for_event(second, *gpu::record_event(first, /*timed=*/false));
  }

  // When CUDA rejects a capture, libtorch can leave its allocators and generator set up for it.
  void undo_failed_capture() {
    namespace allocator = c10::cuda::CUDACachingAllocator;
    const c10::DeviceIndex device = caller_.device_index();
    cudaGetLastError();
    if (succeeds([&] { allocator::endAllocateToPool(device, pool_); })) {
      succeeds([&] { allocator::releasePool(device, pool_); });
    }
    at::HostAllocator& host = *at::getHostAllocator(at::kCUDA);
    if (succeeds([&] { host.end_allocate_to_pool(pool_); })) {
      succeeds([&] { host.release_pool(pool_); });
    }
    // Only a capture that ends well takes the generator out of capture mode.
    succeeds([] {
      at::cuda::CUDAGraph empty;
      empty.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
      empty.capture_end();
    });
  }

  Recording& recording_;
  CUDAStream caller_;
  c10::cuda::CUDAStreamGuard stream_guard_;
  c10::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  bool ended_ = false;
};

class CudaGraph final : public Graph {
 public:
  explicit CudaGraph(c10::DeviceIndex device)
      : turn_(std::in_place), recording_(std::make_unique<Recording>(device)) {
    reclaim_dead_pools();
    capture_.emplace(*recording_);
  }

  ~CudaGraph() override {
    capture_.reset();
    gpu::outside_capture([recording = recording_.release()] {
      // libtorch strikes a graph off its generator's list with no lock of its own.
      static std::mutex deleting;
      const std::lock_guard lock(deleting);
      const c10::cuda::CUDAGuard guard(recording->stream.get().device_index());
      delete recording;
    });
  }

  void end_capture() override {
    capture_.value().end();
    capture_.reset();
    turn_.reset();
  }

  EventPtr replay() override {
    runtime::refuse_in_capture("is a graph itself");
    recording_->footprint.require_unmoved();
    recording_->graph.replay();
    const CUDAStream stream =
        c10::cuda::getCurrentCUDAStream(recording_->stream.get().device_index());
    recording_->footprint.keep_for(stream);
    return gpu::record_event(stream, /*timed=*/false);
  }

 private:
  std::optional<gpu::CaptureTurn> turn_;
  std::unique_ptr<Recording> recording_;
  std::optional<Capture> capture_;
};

}  // namespace

std::unique_ptr<Graph> runtime::begin_capture(c10::Device device) {
  const c10::DeviceIndex index = gpu::require_gpu(device);
  refuse_in_capture("starts a capture of its own");
  // Its first call loads a kernel, which is best kept out of the capture.
  has_kernels(device);
  return std::make_unique<CudaGraph>(index);
}

}  // namespace tchk
