// Keeps the stock ops that wait for a whole device out of other threads' captures, where CUDA would
// fail both the op and the capture.
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/convolution_backward_ops.h>
#include <ATen/ops/cudnn_convolution_add_relu_ops.h>
#include <ATen/ops/cudnn_convolution_ops.h>
#include <ATen/ops/cudnn_convolution_relu_ops.h>
#include <ATen/ops/cudnn_convolution_transpose_ops.h>
#include <torch/library.h>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/waits.h"

namespace tchk::gpu {
namespace {

// Every call passes this key, and few ops have a kernel there.
constexpr auto kGateKey = c10::DispatchKey::BackendSelect;

// cuDNN's benchmark mode times its algorithms on each new shape.
bool may_time_algorithms(const Tensor& t) {
  return t.is_cuda() && at::globalContext().benchmarkCuDNN();
}

bool is_sparse_on_gpu(const Tensor& t) { return t.is_sparse() && t.is_cuda(); }

template <class AtenOp, bool (*may_wait)(const Tensor&), class Schema = typename AtenOp::schema>
struct Gate;

template <class AtenOp, bool (*may_wait)(const Tensor&), class Result, class... Args>
struct Gate<AtenOp, may_wait, Result(const Tensor&, Args...)> {
  static Result call(c10::DispatchKeySet keys, const Tensor& first, Args... rest) {
    std::optional<runtime::DeviceWait> wait;
    if (may_wait(first)) wait.emplace();
    const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER, kGateKey);
    return AtenOp::redispatch(keys & later, first, rest...);
  }

  static void add_to(torch::Library& aten) {
    const c10::OperatorName overload(AtenOp::name, AtenOp::overload_name);
    aten.impl(c10::toString(overload).c_str(), TORCH_FN(call));
  }
};

// When the program loads, since an op that had already begun would pass no gate.
TORCH_LIBRARY_IMPL(aten, BackendSelect, aten) {
  Gate<at::_ops::cudnn_convolution, may_time_algorithms>::add_to(aten);
  Gate<at::_ops::cudnn_convolution_transpose, may_time_algorithms>::add_to(aten);
  Gate<at::_ops::cudnn_convolution_relu, may_time_algorithms>::add_to(aten);
  Gate<at::_ops::cudnn_convolution_add_relu, may_time_algorithms>::add_to(aten);
  Gate<at::_ops::convolution_backward, may_time_algorithms>::add_to(aten);
  Gate<at::_ops::bmm, is_sparse_on_gpu>::add_to(aten);
  Gate<at::_ops::bmm_out, is_sparse_on_gpu>::add_to(aten);
}

}  // namespace
}  // namespace tchk::gpu
