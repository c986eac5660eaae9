// Places blocks in a range of memory, each at the lowest offset that has room.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

namespace tchk::gpu {

class FirstFit {
 public:
  // That of libtorch's allocator. Libraries choose their kernels by alignment.
  static constexpr size_t kAlignment = 512;

  size_t place(size_t bytes) {
    size_t offset = 0;
    for (const auto& [start, end] : blocks_) {
      if (offset + bytes <= start) break;
      offset = end;
    }
    const size_t end = offset + (bytes + kAlignment - 1) / kAlignment * kAlignment;
    blocks_.emplace(offset, end);
    peak_ = std::max(peak_, end);
    return offset;
  }

  void remove(size_t offset) { blocks_.erase(offset); }
  bool is_empty() const { return blocks_.empty(); }
  // How far any block has reached.
  size_t peak() const { return peak_; }

 private:
  std::map<size_t, size_t> blocks_;
  size_t peak_ = 0;
};

}  // namespace tchk::gpu
