#include "cpp/runtime/cuda/stream_uses.h"

#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/graph/arena.h"
#include "cpp/runtime/warnings.h"

namespace tchk::gpu {
namespace {

// The stream that each of the allocator's segments belongs to. A capture frees no segment, so what
// is learnt during one holds until its end.
class SegmentOwners {
 public:
  bool is_owner(cudaStream_t stream, const void* memory) {
    const auto address = reinterpret_cast<size_t>(memory);
    if (find(address) == nullptr) {
      for (const auto& segment : backend_allocator().snapshot().segments) {
        by_end_[segment.address + segment.total_size] = {segment.address, segment.stream};
      }
    }
    const Segment* segment = find(address);
    return segment != nullptr && segment->stream == stream;
  }

 private:
  struct Segment {
    size_t start;
    const void* stream;
  };

  const Segment* find(size_t address) const {
    const auto next = by_end_.upper_bound(address);
    return next != by_end_.end() && next->second.start <= address ? &next->second : nullptr;
  }

  std::map<size_t, Segment> by_end_;
};

struct Held {
  c10::Storage storage;
  std::unordered_set<c10::cuda::CUDAStream> streams;
};

// Never destroyed: other threads can run ops while the process exits.
struct UseState {
  static UseState& get() {
    static auto* state = new UseState;
    return *state;
  }

  // Held while a use is recorded, so that no capture begins meanwhile.
  std::mutex mutex;
  // It has a value while uses are deferred.
  std::optional<SegmentOwners> segments;
  std::unordered_map<const c10::StorageImpl*, Held> held;
};

bool is_backends(const c10::DataPtr& memory) {
  return memory.get_deleter() == backend_allocator().raw_deleter();
}

}  // namespace

void record_use(const c10::DataPtr& memory, c10::cuda::CUDAStream stream) {
  if (!memory) return;
  // The cudaMallocAsync backend warns if the memory was allocated on `stream`, which we cannot
  // know.
  const SilencedWarnings silenced;
  // It asserts on memory that is not its own.
  if (is_backends(memory)) return backend_allocator().recordStream(memory, stream);
  Arena::keep_for_stream(memory, stream);
}

void keep_for_stream(const c10::Storage& storage, c10::cuda::CUDAStream stream) {
  const c10::DataPtr& memory = storage.data_ptr();
  UseState& state = UseState::get();
  const std::lock_guard lock(state.mutex);
  if (!state.segments || !memory || !is_backends(memory) || is_capturing(stream)) {
    return record_use(memory, stream);
  }
  // A block's own stream needs no protection, and holding its temporaries could fill the GPU.
  if (state.segments->is_owner(stream, memory.get())) return;
  Held& held = state.held[storage.unsafeGetStorageImpl()];
  held.storage = storage;
  held.streams.insert(stream);
}

DeferredUses::DeferredUses() {
  const std::lock_guard lock(UseState::get().mutex);
  UseState::get().segments = SegmentOwners();
}

DeferredUses::~DeferredUses() {
  UseState& state = UseState::get();
  const std::lock_guard lock(state.mutex);
  for (const auto& [key, held] : state.held) {
    for (const auto stream : held.streams) record_use(held.storage.data_ptr(), stream);
  }
  state.held.clear();
  state.segments.reset();
}

}  // namespace tchk::gpu
