// The memory that a captured graph touches. A replay uses the addresses that the capture saw.
#pragma once

#include <ATen/record_function.h>
#include <c10/cuda/CUDAStream.h>

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "cpp/runtime/tensor.h"

namespace tchk::gpu {

class Footprint {
 public:
  // Notes the operands of every op on this thread, and in backward passes that it starts. Only
  // the holder of the CaptureTurn may call these two.
  void start_observing();
  void stop_observing();

  // Throws if a buffer is no longer where the capture saw it.
  void require_unmoved() const;
  // Keeps a buffer that a resize frees from being reused under a replay on `stream`.
  void keep_for(c10::cuda::CUDAStream stream);

 private:
  // A storage that was there before the capture. The graph's own pool holds the others.
  struct Held {
    c10::Storage storage;
    const void* address;
  };
  struct Watched {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    const void* address;
  };

  void note(const c10::IValue& value, bool is_output);
  void note(const Tensor& t, bool is_output);

  at::CallbackHandle observer_ = at::INVALID_CALLBACK_HANDLE;
  std::mutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Held> held_;
  // Weak, so that the capture reuses their memory. Each keeps its key from being reused.
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> pooled_;
  // Handles that the user may still have, and may resize or point elsewhere.
  std::unordered_map<const c10::TensorImpl*, Watched> watched_;
  // Sparse tensors and the like, which own their buffers indirectly.
  std::vector<Tensor> opaque_;
  std::unordered_set<c10::cuda::CUDAStream> replay_streams_;
};

}  // namespace tchk::gpu
