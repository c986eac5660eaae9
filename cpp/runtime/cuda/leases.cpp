#include "cpp/runtime/cuda/leases.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <mutex>
#include <vector>

#include "cpp/runtime/cuda/gpu.h"

namespace tchk::gpu {
namespace {

// A stream that was dropped with work under way would hold its next owner up. But each stream has
// cached memory of its own, so only this many are passed over.
constexpr int kMaxBusyStreams = 32;

// The allocator remembers streams, so they are reused and never destroyed.
class StreamStock {
 public:
  LeasedStream lease(c10::DeviceIndex device, int priority) {
    const c10::cuda::CUDAGuard guard(device);
    // The calls below are harmless, but would invalidate a capture under way on this thread.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    int least_urgent = 0, most_urgent = 0;
    C10_CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&least_urgent, &most_urgent));

    const std::lock_guard lock(mutex_);
    Entry& entry = find_or_make(device, std::clamp(priority, most_urgent, least_urgent));
    auto lease = std::make_shared<char>();
    entry.lease = lease;
    return {entry.stream, std::move(lease)};
  }

  std::shared_ptr<void> lease_of(c10::cuda::CUDAStream stream) {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.stream == stream) return entry.lease.lock();
    }
    return nullptr;
  }

 private:
  struct Entry {
    c10::cuda::CUDAStream stream;
    int priority;
    std::weak_ptr<void> lease;
  };

  Entry& find_or_make(c10::DeviceIndex device, int priority) {
    std::vector<Entry*> busy;
    for (Entry& entry : entries_) {
      if (entry.stream.device_index() != device || entry.priority != priority) continue;
      // A stream that has joined a capture is part of it until that ends.
      if (!entry.lease.expired() || is_capturing(entry.stream)) continue;
      if (entry.stream.query()) return entry;
      busy.push_back(&entry);
    }
    if (busy.size() >= kMaxBusyStreams) return *busy[next_busy_++ % busy.size()];
    cudaStream_t made;
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority));
    return entries_.emplace_back(
        Entry{c10::cuda::getStreamFromExternal(made, device), priority, {}});
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  size_t next_busy_ = 0;
};

// Never destroyed: streams can be used while the process exits.
StreamStock& stock(bool is_private) {
  static auto* stocks = new StreamStock[2];
  return stocks[is_private];
}

}  // namespace

LeasedStream lease_stream(c10::DeviceIndex device, int priority) {
  return stock(/*is_private=*/false).lease(device, priority);
}

LeasedStream lease_private_stream(c10::DeviceIndex device) {
  return stock(/*is_private=*/true).lease(device, /*priority=*/0);
}

LeasedStream share_lease(c10::cuda::CUDAStream stream) {
  std::shared_ptr<void> lease = stock(/*is_private=*/false).lease_of(stream);
  return {stream, lease ? lease : stock(/*is_private=*/true).lease_of(stream)};
}

}  // namespace tchk::gpu
