// A set of storages that one thread at a time writes, and any reads with no lock. It may have a few
// too many in it, but never too few.
#pragma once

#include <c10/core/StorageImpl.h>

#include <array>
#include <atomic>
#include <vector>

namespace tchk::deferred {

class Claims {
 public:
  void add(const c10::StorageImpl* storage) {
    const uint32_t bit = bit_of(storage);
    std::atomic<uint64_t>& word = words_[bit / 64];
    const uint64_t before = word.load(std::memory_order_relaxed);
    if (before == 0) used_words_.push_back(bit / 64);
    word.store(before | uint64_t{1} << bit % 64, std::memory_order_relaxed);
  }

  bool may_have(const c10::StorageImpl* storage) const {
    const uint32_t bit = bit_of(storage);
    return words_[bit / 64].load(std::memory_order_acquire) >> bit % 64 & 1;
  }

  void clear() {
    for (const uint32_t word : used_words_) words_[word].store(0, std::memory_order_release);
    used_words_.clear();
  }

 private:
  static constexpr int kLog2Bits = 16;

  static uint32_t bit_of(const c10::StorageImpl* storage) {
    return reinterpret_cast<uintptr_t>(storage) * uint64_t{0x9e3779b97f4a7c15} >> (64 - kLog2Bits);
  }

  std::array<std::atomic<uint64_t>, (1 << kLog2Bits) / 64> words_ = {};
  std::vector<uint32_t> used_words_;
};

}  // namespace tchk::deferred
