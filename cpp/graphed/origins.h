// Where each tensor of a run came from, in words that are the same for every run that one graph can
// stand in for. Addresses will not do: temporaries get new ones, and inputs and gradients may.
#pragma once

#include "cpp/graphed/trace.h"

namespace tchk::graphed {

class Origins {
 public:
  // `parameters` are those that an earlier run was seen to train.
  Origins(TensorPtrs inputs, const std::vector<WeakTensor>& parameters);

  struct Op {
    std::string name;
    bool has_gpu_input = false;
    // Its results may then be the buffers inside that, which are not new.
    bool has_sparse_input = false;
  };

  // The op that makes the tensors that are new from now on.
  void begin_op(Op op) { op_ = std::move(op); }
  // The first two are for an outermost op. This one returns a number for `describe`.
  size_t note_argument(const Tensor& t);
  void note_result(const Tensor& t, size_t position);
  void note_inner(const Tensor& t);
  void note_write(const c10::StorageImpl* storage);

  // Whether it is an input, a gradient of one of `parameters`, or has been noted.
  bool is_known(const Tensor& t) const { return numbers_.count(t.unsafeGetTensorImpl()) > 0; }
  // These three are for a tensor that is known.
  bool is_argument(const Tensor& t) const;
  bool is_made_in_run(const Tensor& t) const;
  // Whether an op on the GPU made it, as attention does the seed that it keeps on the CPU.
  bool is_made_from_gpu(const Tensor& t) const;

  // The rest are for when the run is over, and its results are dropped.
  std::string describe(size_t number) const;
  Writes writes() const;
  std::vector<Trace::Handle> outside_handles() const;
  std::vector<WeakTensor> parameters() const;
  bool writes_parameters() const;
  // A tensor that the run made and someone still has, if any. New gradients do not count.
  std::optional<std::string> find_kept() const;

 private:
  struct Buffer {
    WeakStorage storage;
    // One that is found was there before, or came from no op.
    enum Kind { kFound, kInput, kGradient, kMade } kind;
    // The gradient, or the op that made it.
    std::string source;
    bool is_made_from_gpu = false;
    bool is_argument = false;
    bool is_written = false;
  };
  struct Handle {
    WeakTensor tensor;
    // Null for a sparse tensor.
    Buffer* buffer;
    enum { kGiven, kResult, kFound } kind;
    std::string name;
    // Of one that was found: what tells it from others of its shape.
    std::string place = {};
    // Of a result: whether its buffer cannot have been there before.
    bool has_new_buffer = false;
  };

  void add(const Tensor& t, Handle handle);
  // `kind` and `source` count only if the buffer is unknown.
  Buffer* buffer_of(const Tensor& t, Buffer::Kind kind, const std::string& source = {});
  bool is_outside(const Handle& handle) const;

  Op op_;
  std::vector<const c10::StorageImpl*> inputs_;
  std::unordered_map<const c10::StorageImpl*, Buffer> buffers_;
  std::vector<Handle> handles_;
  std::unordered_map<const c10::TensorImpl*, size_t> numbers_;
};

}  // namespace tchk::graphed
