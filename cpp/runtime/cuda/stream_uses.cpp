#include "cpp/runtime/cuda/stream_uses.h"

#include <map>
#include <mutex>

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

struct Deferral {
  SegmentOwners owners;
  std::map<std::pair<c10::StorageImpl*, cudaStream_t>,
           std::pair<c10::Storage, c10::cuda::CUDAStream>>
      uses;
};

// Never destroyed: other threads can run ops while the process exits.
struct UseState {
  static UseState& get() {
    static auto* state = new UseState;
    return *state;
  }

  // Held while a use is recorded, so that no capture begins meanwhile.
  std::mutex mutex;
  std::optional<Deferral> deferral;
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
  if (!state.deferral || !memory || !is_backends(memory) || is_capturing(stream)) {
    return record_use(memory, stream);
  }
  // A block's own stream needs no protection, and holding its temporaries could fill the GPU.
  if (state.deferral->owners.is_owner(stream, memory.get())) return;
  state.deferral->uses.try_emplace({storage.unsafeGetStorageImpl(), stream}, storage, stream);
}

DeferredUses::DeferredUses() {
  const std::lock_guard lock(UseState::get().mutex);
  UseState::get().deferral = Deferral();
}

DeferredUses::~DeferredUses() {
  std::unique_lock lock(UseState::get().mutex);
  const Deferral ended = *std::exchange(UseState::get().deferral, std::nullopt);
  lock.unlock();
  for (const auto& [key, use] : ended.uses) record_use(use.first.data_ptr(), use.second);
}

}  // namespace tchk::gpu
