#include "cpp/deferred/pending.h"

#include <c10/core/impl/COWDeleter.h>

#include <typeinfo>

#include "cpp/compat.h"
#include "cpp/runtime/tensor.h"

namespace tchk::deferred {
namespace {

#if TCHK_STORAGE_HAS_MATERIALIZER

void* new_trap_context() { return nullptr; }

c10::DataPtr bait(void*, c10::Device device) { return {kNoMemoryYet, device}; }

#else

using c10::impl::cow::COWDeleterContext;

// Its first reference is never given up, so no storage takes itself for the last and skips the
// copy.
void* new_trap_context() { return new COWDeleterContext({nullptr, c10::detail::deleteNothing}); }

c10::DataPtr bait(void* context, c10::Device device) {
  static_cast<COWDeleterContext*>(context)->increment_refcount();
  return {kNoMemoryYet, context, c10::impl::cow::cow_deleter, device};
}

#endif

}  // namespace

Producer::Producer() : trap_context_(new_trap_context()) {}

PendingStorage::PendingStorage(size_t bytes, c10::Device device, Producer& producer,
                               uint32_t buffer)
    : StorageImpl(use_byte_size_t(), static_cast<int64_t>(bytes),
                  bait(producer.trap_context(), device), nullptr, /*resizable=*/false),
      producer_(&producer),
      buffer_(buffer),
      trap_context_(producer.trap_context()) {
  set_allocator(&trap_);
  set_resizable(true);
#if TCHK_STORAGE_HAS_MATERIALIZER
  set_materializer([](StorageImpl* storage) { static_cast<PendingStorage*>(storage)->spring(); });
#endif
}

PendingStorage* PendingStorage::of(c10::StorageImpl& storage) {
  // Each op asks, and comparing the types themselves would compare their names.
  return &typeid(storage) == &typeid(PendingStorage) ? static_cast<PendingStorage*>(&storage)
                                                     : nullptr;
}

void PendingStorage::receive(c10::DataPtr memory) {
#if TCHK_STORAGE_HAS_MATERIALIZER
  clear_materializer();
#endif
  // In this order, so that a thread that is just in `data_ptr` never has the bait copied.
  set_data_ptr_noswap(std::move(memory));
  set_allocator(c10::GetAllocator(device_type()));
  producer_.store(nullptr, std::memory_order_release);
}

void PendingStorage::lose(std::shared_ptr<void> watch) {
  watch_ = std::move(watch);
  producer_.store(nullptr, std::memory_order_release);
}

void PendingStorage::release_resources() {
  StorageImpl::release_resources();
  watch_.reset();
}

void PendingStorage::spring() {
  if (Producer* found = producer()) found->produce({Reason::kPointer, "Tensor::data_ptr"});
  TORCH_CHECK(!is_lost(), kLost);
}

c10::DataPtr PendingStorage::Trap::allocate(size_t) {
  // libtorch has just given up the storage's reference to the context, which it still needs.
  bait(storage.trap_context_, storage.device()).release_context();
  storage.spring();
  // It puts this in the place of the storage's memory, and forgets that without freeing it.
  const c10::DataPtr& memory = storage.data_ptr();
  return {memory.get(), memory.get_context(), memory.get_deleter(), memory.device()};
}

}  // namespace tchk::deferred
