#include "cpp/runtime/cuda/graph/pool.h"

#include <ATen/cuda/CUDAGraph.h>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/error.h"

namespace tchk::gpu {
namespace {

std::atomic<bool> has_dead_pools = false;

}  // namespace

Pool::Pool(c10::DeviceIndex device)
    : id_(at::cuda::graph_pool_handle()), stream_(lease_private_stream(device)) {
  if (backend_allocator().name() == "native") return;
  if (!compat::kArenaIsKnown) {
    fail(Fault::kNotCapturable, "needs libtorch 2.5 or later under the allocator ",
         backend_allocator().name(), "; take `backend` out of PYTORCH_CUDA_ALLOC_CONF");
  }
  arena_.emplace(device);
}

Pool::~Pool() {
  has_dead_pools = true;
  if (compat::kWorkspacesCanBeFreed) return;
  try {
    // The stream's next pool may inherit its cuBLAS workspace, which a replay may still be using.
    begin_use(stream());
  } catch (const std::exception&) {
    // After a device fault nothing runs.
  }
}

void Pool::reclaim() {
  if (!has_dead_pools.exchange(false)) return;
  // With expandable segments libtorch waits only for the stream that allocated the memory.
  wait_for_gpus();
  backend_allocator().emptyCache();
  // A host pool is only its bookkeeping, and the pinned cache is slow to fill again.
  constexpr int kReclaimsPerHostReclaim = 64;
  static uint64_t reclaims = 0;
  if (++reclaims % kReclaimsPerHostReclaim == 0) compat::empty_pinned_cache();
}

std::function<bool(const void*)> Pool::contents() const {
  if (arena_) return [this](const void* address) { return arena_->holds(address); };
  auto segments = compat::segments_with(backend_allocator(), id_);
  return [segments = std::move(segments), id = id_](const void* address) {
    return std::any_of(segments.begin(), segments.end(), [&](const auto& segment) {
      return segment.owner_private_pool_id == id &&
             reinterpret_cast<uintptr_t>(address) - segment.address < segment.total_size;
    });
  };
}

void Pool::begin_use(c10::cuda::CUDAStream stream) {
  if (last_use_ && stream.stream() != last_stream_) wait_for_event(stream, *last_use_);
}

EventPtr Pool::end_use(c10::cuda::CUDAStream stream) {
  last_use_ = record_event(stream, /*timed=*/false);
  last_stream_ = stream.stream();
  return last_use_;
}

}  // namespace tchk::gpu
