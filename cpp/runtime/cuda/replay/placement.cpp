#include "cpp/runtime/cuda/replay/placement.h"

#include "cpp/runtime/cuda/detour.h"

namespace tchk::gpu {
namespace {

thread_local Placement* placement = nullptr;

void free_placed(void* address) {
  if (placement) placement->free(address);
}

// A library may keep a block, such as cuBLAS's workspace, and free it long after.
void free_placed_or_backends(void* address) {
  if (!placement || !placement->free(address)) backend_allocator().raw_delete(address);
}

class PlacingDetour final : public Detour {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    return placement && bytes > 0 ? placement->allocate(bytes) : backend_.allocate(bytes);
  }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    return placement && bytes > 0 ? placement->allocate(bytes).release_context()
                                  : backend_.raw_alloc_with_stream(bytes, stream);
  }
  void raw_delete(void* address) override { free_placed_or_backends(address); }
  c10::DeleterFnPtr raw_deleter() const override { return free_placed_or_backends; }
  void recordStream(const c10::DataPtr& memory, c10::cuda::CUDAStream stream) override {
    TORCH_CHECK(!placement, "the op uses a second stream");
    backend_.recordStream(memory, stream);
  }
};

}  // namespace

Placement::Placement(c10::cuda::CUDAStream stream, const c10::Storage& memory)
    : stream_(stream), memory_(memory) {
  static auto* const detour = new PlacingDetour;
  placement = this;
  set_allocator(*detour);
}

Placement::~Placement() {
  set_allocator(backend_allocator());
  placement = nullptr;
}

bool Placement::is_memory_in_use() const {
  return std::any_of(allocations_.begin(), allocations_.end(),
                     [](const auto& at) { return at.second.is_in_memory; });
}

c10::DataPtr Placement::allocate(size_t bytes) {
  const size_t offset = layout_.place(bytes);
  const bool fits = memory_ && offset + bytes <= memory_.nbytes();
  void* address = fits ? static_cast<char*>(memory_.mutable_data()) + offset
                       : backend_allocator().raw_alloc_with_stream(bytes, stream_);
  allocations_.emplace(address, Allocation{offset, fits});
  return {address, address, fits ? free_placed : free_placed_or_backends, stream_.device()};
}

bool Placement::free(void* address) {
  const auto allocation = allocations_.extract(address);
  if (!allocation) return false;
  layout_.remove(allocation.mapped().offset);
  if (!allocation.mapped().is_in_memory) backend_allocator().raw_delete(address);
  return true;
}

}  // namespace tchk::gpu
