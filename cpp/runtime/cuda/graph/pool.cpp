#include "cpp/runtime/cuda/graph/pool.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGraph.h>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"

namespace tchk::gpu {
namespace {

std::atomic<bool> has_dead_pools = false;

}  // namespace

Pool::Pool(c10::DeviceIndex device)
    : id_(at::cuda::graph_pool_handle()), stream_(lease_private_stream(device)) {
  if (backend_allocator().name() != "native") arena_.emplace(device);
}

Pool::~Pool() { has_dead_pools = true; }

void Pool::reclaim(bool in_any_case) {
  if (!has_dead_pools.exchange(false) && !in_any_case) return;
  // With expandable segments libtorch waits only for the stream that allocated the memory.
  wait_for_gpus();
  backend_allocator().emptyCache();
  // A host pool is only its bookkeeping, and the pinned cache is slow to fill again.
  constexpr int kReclaimsPerHostReclaim = 64;
  static uint64_t reclaims = 0;
  if (++reclaims % kReclaimsPerHostReclaim == 0) at::getHostAllocator(at::kCUDA)->empty_cache();
}

std::function<bool(const void*)> Pool::contents() const {
  if (arena_) return [this](const void* address) { return arena_->holds(address); };
  return [segments = backend_allocator().snapshot(id_).segments, id = id_](const void* address) {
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
