// Our kernels in libtorch's dispatcher, below autograd and the rest. Each override tries the same
// function as its free twin, and otherwise calls aten's own kernel.
#include <ATen/ops/_index_put_impl_cuda_dispatch.h>
#include <ATen/ops/count_nonzero_cuda_dispatch.h>
#include <ATen/ops/fill_cuda_dispatch.h>
#include <ATen/ops/index_cuda_dispatch.h>
#include <ATen/ops/masked_fill_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/masked_fill_cuda_dispatch.h>
#include <ATen/ops/masked_scatter_cuda_dispatch.h>
#include <ATen/ops/masked_select_cuda_dispatch.h>
#include <ATen/ops/nonzero_cuda_dispatch.h>
#include <ATen/ops/nonzero_static_cuda_dispatch.h>
#include <ATen/ops/where_cuda_dispatch.h>
#include <ATen/ops/zero_cuda_dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "cpp/elements.h"
#include "cpp/fill.h"
#include "cpp/gpu/warnings.h"
#include "cpp/index.h"
#include "cpp/masked_scatter.h"
#include "cpp/masked_select.h"
#include "cpp/nonzero.h"
#include "cpp/select.h"
#include "cpp/views.h"

namespace tchk {
namespace overrides {
namespace {

// The dispatcher reads its table without a lock, so it is written once and this does the rest.
std::atomic<bool> installed = false;
// aten's kernels call each other. Once one has a call, the whole call is aten's.
thread_local bool inside_aten = false;

// Some ops are handed lazy signs, zero tensors or dimension names to deal with themselves.
bool are_ordinary(TensorPtrs operands) {
  return std::all_of(operands.begin(), operands.end(),
                     [](const Tensor* t) { return is_ordinary(*t); });
}

// `ours` returns whether it took the call.
template <class Ours, class Aten>
void route(const char* name, TensorPtrs operands, const Ours& ours, const Aten& aten) {
  if (!installed.load(std::memory_order_relaxed) || inside_aten) return aten();
  {
    const ObservedOp op(name, operands);
    if (tally(are_ordinary(operands) && ours())) return;
  }
  inside_aten = true;
  const auto leave = c10::make_scope_exit([] { inside_aten = false; });
  aten();
}

// For an op that returns a new tensor, which `ours` puts in its argument.
template <class Ours, class Aten>
Tensor produce(const char* name, TensorPtrs operands, const Ours& ours, const Aten& aten) {
  Tensor out;
  route(name, operands, [&] { return ours(out); }, [&] { out = aten(); });
  return out;
}

Tensor& zero_(Tensor& t) {
  route("zero_", {&t}, [&] { return try_fill_(t, 0); }, [&] { at::cuda::zero_(t); });
  return t;
}

Tensor& fill_scalar_(Tensor& t, const at::Scalar& value) {
  route("fill_", {&t}, [&] { return try_fill_(t, value); }, [&] { at::cuda::fill_(t, value); });
  return t;
}

Tensor& fill_tensor_(Tensor& t, const Tensor& value) {
  const auto ours = [&] {
    if (value.dim() != 0) return false;
    if (value.is_cpu()) return try_fill_(t, value.item());
    if (value.scalar_type() != t.scalar_type() || !is_plain(t.scalar_type()) ||
        !share_gpu({&t, &value}) || may_overlap_itself(t) || may_overlap(t, value)) {
      return false;
    }
    Launch launch(t.device());
    launch_copy(launch, t, value);
    return true;
  };
  route("fill_", {&t, &value}, ours, [&] { at::cuda::fill_(t, value); });
  return t;
}

Tensor where(const Tensor& condition, const Tensor& t, const Tensor& other) {
  return produce(
      "where_self", {&condition, &t, &other},
      [&](Tensor& out) { return try_where(condition, t, other, out); },
      [&] { return at::cuda::where(condition, t, other); });
}

Tensor& where_out(const Tensor& condition, const Tensor& t, const Tensor& other, Tensor& out) {
  route(
      "where_self", {&condition, &t, &other, &out},
      [&] { return try_where(condition, t, other, out); },
      [&] { at::cuda::where_out(out, condition, t, other); });
  return out;
}

// The value of a masked fill, given as a scalar or a tensor. aten too reads a tensor back to the
// host. That waits, so once we have read it, aten gets the scalar.
template <class Given>
class FillValue {
 public:
  explicit FillValue(const Given& given) : given_(given) {}

  // Nothing for a tensor that aten refuses as a value for `t`.
  const std::optional<at::Scalar>& read(const Tensor& t) {
    if constexpr (std::is_same_v<Given, at::Scalar>) {
      scalar_ = given_;
    } else if (given_.dim() == 0 && t.is_cuda()) {
      scalar_ = given_.item();
    }
    return scalar_;
  }

  template <class Aten>
  decltype(auto) pass_to(const Aten& aten) const {
    return scalar_ ? aten(*scalar_) : aten(given_);
  }

 private:
  const Given& given_;
  std::optional<at::Scalar> scalar_;
};

template <class Given>
Tensor masked_fill(const Tensor& t, const Tensor& mask, const Given& given) {
  FillValue value(given);
  const auto ours = [&](Tensor& out) {
    const auto& scalar = value.read(t);
    return scalar && (out = try_masked_fill(t, mask, *scalar)).defined();
  };
  const auto aten = [&](const auto& fill) {
    return at::compositeexplicitautograd::masked_fill(t, mask, fill);
  };
  return produce("masked_fill", {&t, &mask}, ours, [&] { return value.pass_to(aten); });
}

template <class Given>
Tensor& masked_fill_(Tensor& t, const Tensor& mask, const Given& given) {
  FillValue value(given);
  const auto ours = [&] {
    const auto& scalar = value.read(t);
    return scalar && try_masked_fill_(t, mask, *scalar);
  };
  const auto aten = [&](const auto& fill) { at::cuda::masked_fill_(t, mask, fill); };
  route("masked_fill_", {&t, &mask}, ours, [&] { value.pass_to(aten); });
  return t;
}

Tensor nonzero(const Tensor& t) {
  return produce(
      "nonzero", {&t}, [&](Tensor& out) { return try_nonzero(t, out); },
      [&] { return at::cuda::nonzero(t); });
}

Tensor& nonzero_out(const Tensor& t, Tensor& out) {
  route(
      "nonzero", {&t, &out}, [&] { return try_nonzero(t, out); },
      [&] { at::cuda::nonzero_out(out, t); });
  return out;
}

Tensor nonzero_static(const Tensor& t, c10::SymInt size, int64_t padding) {
  return produce(
      "nonzero_static", {&t},
      [&](Tensor& out) { return try_nonzero_static(t, size.expect_int(), padding, out); },
      [&] { return at::cuda::nonzero_static_symint(t, size, padding); });
}

Tensor& nonzero_static_out(const Tensor& t, c10::SymInt size, int64_t padding, Tensor& out) {
  route(
      "nonzero_static", {&t, &out},
      [&] { return try_nonzero_static(t, size.expect_int(), padding, out); },
      [&] { at::cuda::nonzero_static_symint_out(out, t, size, padding); });
  return out;
}

Tensor count_nonzero(const Tensor& t, at::IntArrayRef dims) {
  return produce(
      "count_nonzero", {&t}, [&](Tensor& out) { return dims.empty() && try_count_nonzero(t, out); },
      [&] { return at::cuda::count_nonzero(t, dims); });
}

Tensor masked_select(const Tensor& t, const Tensor& mask) {
  return produce(
      "masked_select", {&t, &mask}, [&](Tensor& out) { return try_masked_select(t, mask, out); },
      [&] { return at::cuda::masked_select(t, mask); });
}

Tensor& masked_select_out(const Tensor& t, const Tensor& mask, Tensor& out) {
  route(
      "masked_select", {&t, &mask, &out}, [&] { return try_masked_select(t, mask, out); },
      [&] { at::cuda::masked_select_out(out, t, mask); });
  return out;
}

Tensor& masked_scatter_(Tensor& t, const Tensor& mask, const Tensor& source) {
  route(
      "masked_scatter_", {&t, &mask, &source},
      [&] { return try_masked_scatter_(t, mask, source, SourceRule::kAssertIfShort); },
      [&] { at::cuda::masked_scatter_(t, mask, source); });
  return t;
}

// Other kinds of indexing are not ours to count as fall-backs.

Tensor index(const Tensor& t, const Indices& indices) {
  const Tensor mask = sole_mask(t, indices);
  const auto aten = [&] { return at::cuda::index(t, indices); };
  if (!mask.defined()) return aten();
  return produce("index", {&t, &mask}, [&](Tensor& out) { return try_index(t, mask, out); }, aten);
}

Tensor& index_out(const Tensor& t, const Indices& indices, Tensor& out) {
  const Tensor mask = sole_mask(t, indices);
  if (!mask.defined()) return at::cuda::index_out(out, t, indices);
  route(
      "index", {&t, &mask, &out}, [&] { return try_index(t, mask, out); },
      [&] { at::cuda::index_out(out, t, indices); });
  return out;
}

Tensor& index_put_(Tensor& t, const Indices& indices, const Tensor& values, bool accumulate,
                   bool unsafe) {
  const Tensor mask = sole_mask(t, indices);
  if (!mask.defined()) return at::cuda::_index_put_impl_(t, indices, values, accumulate, unsafe);
  route(
      "index_put_", {&t, &mask, &values},
      [&] { return !accumulate && try_index_put_(t, mask, values); },
      [&] { at::cuda::_index_put_impl_(t, indices, values, accumulate, unsafe); });
  return t;
}

void register_all() {
  // libtorch warns about a kernel that replaces another.
  const gpu::SilencedWarnings silenced;
  auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                               __FILE__, __LINE__);
  aten->impl("zero_", TORCH_FN(zero_));
  aten->impl("fill_.Scalar", TORCH_FN(fill_scalar_));
  aten->impl("fill_.Tensor", TORCH_FN(fill_tensor_));
  aten->impl("where.self", TORCH_FN(where));
  aten->impl("where.self_out", TORCH_FN(where_out));
  aten->impl("masked_fill.Scalar", TORCH_FN(masked_fill<at::Scalar>));
  aten->impl("masked_fill.Tensor", TORCH_FN(masked_fill<Tensor>));
  aten->impl("masked_fill_.Scalar", TORCH_FN(masked_fill_<at::Scalar>));
  aten->impl("masked_fill_.Tensor", TORCH_FN(masked_fill_<Tensor>));
  aten->impl("nonzero", TORCH_FN(nonzero));
  aten->impl("nonzero.out", TORCH_FN(nonzero_out));
  aten->impl("nonzero_static", TORCH_FN(nonzero_static));
  aten->impl("nonzero_static.out", TORCH_FN(nonzero_static_out));
  aten->impl("count_nonzero.dim_IntList", TORCH_FN(count_nonzero));
  aten->impl("masked_select", TORCH_FN(masked_select));
  aten->impl("masked_select.out", TORCH_FN(masked_select_out));
  aten->impl("masked_scatter_", TORCH_FN(masked_scatter_));
  aten->impl("index.Tensor", TORCH_FN(index));
  aten->impl("index.Tensor_out", TORCH_FN(index_out));
  aten->impl("_index_put_impl_", TORCH_FN(index_put_));
  // Destroying the library would write the table again.
  static_cast<void>(aten.release());
}

}  // namespace
}  // namespace overrides

void set_installed(bool installed) {
  // Registering with no GPU too lets any machine check the signatures against its libtorch.
  static std::once_flag registered;
  if (installed) std::call_once(registered, overrides::register_all);
  overrides::installed.store(installed);
}

}  // namespace tchk
