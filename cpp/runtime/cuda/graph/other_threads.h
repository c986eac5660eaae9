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
  // `is_captured` tells which side runs the op.
  void before(const ObservedOp& op, const std::optional<Invocation>& call, bool is_captured);
  void after(const ObservedOp& op, bool is_captured);

  const std::optional<std::string>& fault() const { return fault_; }

 private:
  using Storages = std::unordered_map<const c10::StorageImpl*, WeakStorage>;

  void note_written(const Tensor& t, bool is_captured);
  // What each side has written or made.
  Storages& written_by(bool is_captured) { return written_[is_captured]; }

  Storages written_[2];
  std::optional<std::string> fault_;
};

}  // namespace tchk::gpu
