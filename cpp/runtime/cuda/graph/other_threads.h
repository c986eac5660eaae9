// Finds work that the captured code leaves to a thread of its own, and so out of the graph.
//
// Nothing tells such a thread from one that minds its own business, but for the tensors that the
// two pass to each other.
#pragma once

#include <unordered_map>

#include "cpp/runtime/observer.h"

namespace tchk::gpu {

class OtherThreads {
 public:
  // Before each op and after it. `is_captured` tells which side runs it.
  void note_inputs(const ObservedOp& op, bool is_captured);
  void note_outputs(const ObservedOp& op, bool is_captured);

  const std::optional<std::string>& fault() const { return fault_; }

 private:
  using Storages = std::unordered_map<const c10::StorageImpl*, WeakStorage>;

  // What each side has written or made.
  Storages& written_by(bool is_captured) { return written_[is_captured]; }

  Storages written_[2];
  std::optional<std::string> fault_;
};

}  // namespace tchk::gpu
