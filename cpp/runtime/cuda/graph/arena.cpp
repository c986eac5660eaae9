#include "cpp/runtime/cuda/graph/arena.h"

#include <unordered_map>

#include "cpp/runtime/cuda/detour.h"
#include "cpp/runtime/cuda/stream_uses.h"
#include "cpp/runtime/warnings.h"

namespace tchk::gpu {
namespace {

using c10::cuda::CUDAStream;

// One of the backend's allocations. A tensor gets the whole of it, so the backend knows its
// address.
struct Block {
  size_t bytes;
  // Only this stream may reuse it, and none may once a second stream has used it in a capture.
  cudaStream_t stream;
  bool is_lent = true;
  bool has_arena = true;
};

// Never destroyed: tensors can be freed while the process exits.
struct Blocks {
  static Blocks& get() {
    static auto* blocks = new Blocks;
    return *blocks;
  }

  std::mutex mutex;
  std::unordered_map<const void*, Block> by_address;
  Arena* serving = nullptr;
};

// The backend takes all memory that is allocated during a capture to be that graph's. It would free
// such memory as a step of a later capture, and warns if it is freed outside one.
void free_quietly(void* address) {
  outside_capture([address] {
    const SilencedWarnings silenced;
    backend_allocator().raw_delete(address);
  });
}

// Frees the block if neither its tensor nor its arena is left. False if there is no such block.
bool give_up(void* address, bool Block::* claim) {
  Blocks& blocks = Blocks::get();
  std::unique_lock lock(blocks.mutex);
  const auto found = blocks.by_address.find(address);
  if (found == blocks.by_address.end()) return false;
  Block& block = found->second;
  block.*claim = false;
  if (block.is_lent || block.has_arena) return true;
  blocks.by_address.erase(found);
  lock.unlock();
  free_quietly(address);
  return true;
}

void free_anywhere(void* address) {
  if (!give_up(address, &Block::is_lent)) free_quietly(address);
}

// Stands in for the backend during a capture, on every thread.
class ArenaDetour final : public Detour {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void* address = raw_alloc_with_stream(bytes, stream);
    return {address, address, free_anywhere, stream.device()};
  }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    void* address = Arena::allocate(bytes, stream);
    return address ? address : backend_.raw_alloc_with_stream(bytes, stream);
  }
  void raw_delete(void* address) override { free_anywhere(address); }
  c10::DeleterFnPtr raw_deleter() const override { return free_anywhere; }
  void recordStream(const c10::DataPtr& memory, CUDAStream stream) override {
    record_use(memory, stream);
  }

  // The backend then puts off freeing its older memory, which a capture forbids.
  void beginAllocateToPool(c10::DeviceIndex device, compat::PoolId pool,
                           std::function<bool(cudaStream_t)> filter) override {
    backend_.beginAllocateToPool(device, pool, std::move(filter));
  }
  void endAllocateToPool(c10::DeviceIndex device, compat::PoolId pool) override {
    backend_.endAllocateToPool(device, pool);
  }
};

void make_current(compat::GpuAllocator& allocator, Arena* serving) {
  const std::lock_guard lock(Blocks::get().mutex);
  Blocks::get().serving = serving;
  set_allocator(allocator);
}

}  // namespace

Arena::~Arena() {
  for (void* address : addresses_) give_up(address, &Block::has_arena);
}

Arena::Serving::Serving(Arena& arena) {
  static auto* const detour = new ArenaDetour;
  make_current(*detour, &arena);
}

Arena::Serving::~Serving() { make_current(backend_allocator(), nullptr); }

bool Arena::holds(const void* address) const {
  return std::find(addresses_.begin(), addresses_.end(), address) != addresses_.end();
}

void* Arena::allocate(size_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(Blocks::get().mutex);
  Arena* arena = Blocks::get().serving;
  if (arena == nullptr || bytes == 0 ||
      !is_capturing(c10::cuda::getStreamFromExternal(stream, arena->stream().device_index()))) {
    return nullptr;
  }
  return arena->lend(bytes, stream);
}

void* Arena::lend(size_t bytes, cudaStream_t stream) {
  // A small output must not keep a large block.
  const size_t max_bytes = std::max<size_t>(4 * bytes, 1 << 20);
  auto& blocks = Blocks::get().by_address;
  void* best = nullptr;
  for (void* address : addresses_) {
    const Block& block = blocks.at(address);
    if (block.is_lent || block.stream != stream || block.bytes < bytes) continue;
    if (block.bytes <= (best ? blocks.at(best).bytes : max_bytes)) best = address;
  }
  if (best != nullptr) {
    blocks.at(best).is_lent = true;
    return best;
  }
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  void* address = backend_allocator().raw_alloc_with_stream(bytes, stream_.stream);
  blocks.emplace(addresses_.emplace_back(address), Block{bytes, stream});
  return address;
}

void Arena::keep_for_stream(const c10::DataPtr& memory, CUDAStream stream) {
  if (memory.get_deleter() != free_anywhere) return;
  const std::lock_guard lock(Blocks::get().mutex);
  const auto found = Blocks::get().by_address.find(memory.get());
  if (found == Blocks::get().by_address.end() || !is_capturing(stream)) {
    // With no context this frees nothing.
    const c10::DataPtr view(memory.get(), nullptr, backend_allocator().raw_deleter(),
                            memory.device());
    backend_allocator().recordStream(view, stream);
  } else if (stream.stream() != found->second.stream) {
    found->second.stream = nullptr;
  }
}

}  // namespace tchk::gpu
