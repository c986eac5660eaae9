// The storage of a deferred op's result, which has no memory until the op is launched.
#pragma once

#include <c10/core/StorageImpl.h>

#include <atomic>
#include <memory>

#include "cpp/deferred/reason.h"

namespace tchk::deferred {

// What holds the op.
class Producer {
 public:
  // Any thread may call it. Afterwards each of its results has been written, or is lost.
  virtual void produce(Cause cause) = 0;
  // Where the results' traps share state: see pending.cpp.
  void* trap_context() const { return trap_context_; }

 protected:
  Producer();
  ~Producer() = default;

 private:
  void* trap_context_ = nullptr;
};

// Ops reach it through the dispatcher's hook, or through the watch on other threads. The last way
// to its memory is `data_ptr`, for which it has a trap.
class PendingStorage final : public c10::StorageImpl {
 public:
  static constexpr const char* kLost =
      "the tensor has no values, because an op failed that `fuse` had put off";

  static constexpr uint32_t kParked = UINT32_MAX;

  PendingStorage(size_t bytes, c10::Device device, Producer& producer, uint32_t buffer);

  // Null unless `storage` is one, or was one before it got its memory.
  static PendingStorage* of(c10::StorageImpl& storage);

  // Null once the producer is done with it.
  Producer* producer() const { return producer_.load(std::memory_order_acquire); }
  // Its number in the producer's plan, or kParked. These two need the producer's lock.
  uint32_t buffer() const { return buffer_; }
  void set_buffer(uint32_t buffer) { buffer_ = buffer; }
  // Only for when it has no producer.
  bool is_lost() const { return watch_ != nullptr; }

  // It is an ordinary storage from here on.
  void receive(c10::DataPtr memory);
  // It will never be written. It holds `watch` for as long as anyone could try to read it.
  void lose(std::shared_ptr<void> watch);

  void release_resources() override;

 private:
  // libtorch's copy-on-write asks a storage's allocator for a copy, before it hands out a pointer.
  struct Trap final : c10::Allocator {
    explicit Trap(PendingStorage& trapped) : storage(trapped) {}
    c10::DataPtr allocate(size_t bytes) override;
    void copy_data(void*, const void*, size_t) const override {}

    PendingStorage& storage;
  };

  void spring();

  std::atomic<Producer*> producer_;
  uint32_t buffer_;
  std::shared_ptr<void> watch_;
  void* trap_context_;
  Trap trap_{*this};
};

}  // namespace tchk::deferred
