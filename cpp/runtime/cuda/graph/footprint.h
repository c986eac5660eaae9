// The memory that a captured graph touches. A replay uses the addresses that the capture saw.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <functional>
#include <unordered_set>

#include "cpp/runtime/observer.h"

namespace tchk::gpu {

class Footprint {
 public:
  // These come during the capture, and `settle` at its end.
  void note_inputs(const ObservedOp& op);
  void note_outputs(const ObservedOp& op);
  void settle(const std::function<bool(const void*)>& is_in_pool);

  // The storages that the capture made, and that someone still has.
  std::vector<c10::Storage> outputs() const;
  // As `Graph` documents it.
  std::optional<std::string> find_change() const;
  // Does what the dispatcher and the allocator would for eager ops on `stream`: it raises the
  // versions of what was written, and keeps freed buffers from being reused under that work.
  void note_replay(c10::cuda::CUDAStream stream);

 private:
  struct Buffer {
    WeakStorage storage;
    const void* address;
    bool is_on_gpu;
    bool is_output = false;
  };
  // The elements of its storage that a tensor stands for.
  struct View {
    explicit View(const c10::TensorImpl& t);
    bool is_of(const c10::TensorImpl& t) const;

    at::DimVector sizes, strides;
    int64_t offset;
    caffe2::TypeMeta dtype;
  };
  // A tensor that the user may still have, and may resize or point elsewhere.
  struct Handle {
    WeakTensor tensor;
    const void* address = nullptr;
    bool requires_grad = false;
    std::optional<View> view = std::nullopt;
  };
  // A tensor's version counter, which its views share, and the count when it was first seen.
  struct Version {
    c10::VariableVersion counter;
    uint32_t first;
  };
  // An element in host memory whose value a kernel was given.
  struct Scalar {
    WeakStorage storage;
    size_t offset;
    std::string bytes;

    std::string_view present_bytes(const c10::StorageImpl& live) const {
      return {static_cast<const char*>(live.data()) + offset, bytes.size()};
    }
  };

  // What our optimizer found as a weight's gradient, which may be none. Eager code would look again
  // in each step.
  struct Gradient {
    WeakTensor parameter;
    // Null for none.
    const void* address;
  };

  // A tensor that `may_be_new` is not kept alive, so that the capture can reuse its memory.
  void note(const Tensor& t, bool may_be_new);
  void note_scalars(const ObservedOp& op);
  void note_gradients(const ObservedOp& op);
  void settle_gradients(const std::function<bool(const void*)>& is_in_pool);

  std::unordered_set<const void*> seen_;
  std::vector<Buffer> buffers_;
  std::vector<Handle> handles_;
  std::vector<Version> versions_;
  std::vector<Scalar> scalars_;
  std::vector<Gradient> gradients_;
  bool ran_backward_ = false;
  std::vector<c10::Storage> owned_;
  // Sparse tensors and the like, which own their buffers indirectly.
  std::vector<Tensor> owned_opaque_;
  // The kernels of TorchScript's fuser, and the constants in them, last as long as these.
  std::vector<c10::IValue> owned_modules_;
  std::shared_ptr<void> fft_plans_;
  bool watches_freezing_ = false;
  std::unordered_set<c10::cuda::CUDAStream> replay_streams_;
};

}  // namespace tchk::gpu
