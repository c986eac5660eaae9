#include "cpp/core/output.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/safe_numerics.h>
#include <c10/util/strides.h>

#include <numeric>

namespace tchk {
namespace {

// Where the inputs have one shape and no gaps, and agree on an order, the result takes that.
std::optional<at::DimVector> agreed_strides(at::IntArrayRef shape, TensorPtrs inputs) {
  const auto all = [&](const auto& test) {
    return std::all_of(inputs.begin(), inputs.end(),
                       [&](const Tensor* t) { return t && test(*t); });
  };
  if (!all([&](const Tensor& t) { return t.sizes() == shape; })) return std::nullopt;
  if (all([](const Tensor& t) { return t.is_contiguous(); })) return c10::contiguous_strides(shape);
  if (all([](const Tensor& t) { return t.is_contiguous(at::MemoryFormat::ChannelsLast); })) {
    return at::DimVector(c10::get_channels_last_strides_2d(shape));
  }
  const at::IntArrayRef first = inputs.front()->strides();
  if (all([&](const Tensor& t) {
        return t.is_non_overlapping_and_dense() && t.strides() == first;
      })) {
    return at::DimVector(first);
  }
  return std::nullopt;
}

enum class Order { kKeep, kSwap, kUnknown };

// Whether dimension `inner` should stay inside `outer`. The first input that can tell decides.
Order order_of(at::IntArrayRef shape, TensorPtrs inputs, int64_t inner, int64_t outer) {
  for (const Tensor* t : inputs) {
    if (t == nullptr) continue;
    const auto stride = [&](int64_t d) {
      const int64_t own = d - (static_cast<int64_t>(shape.size()) - t->dim());
      return own >= 0 && t->sizes()[own] == shape[d] ? t->strides()[own] : 0;
    };
    const int64_t inside = stride(inner), outside = stride(outer);
    if (inside == 0 || outside == 0) continue;
    if (inside != outside) return inside < outside ? Order::kKeep : Order::kSwap;
    if (shape[inner] > shape[outer]) return Order::kSwap;
  }
  return Order::kUnknown;
}

}  // namespace

std::optional<at::DimVector> broadcast_shape(at::IntArrayRef a, at::IntArrayRef b) {
  if (a.size() < b.size()) std::swap(a, b);
  at::DimVector shape(a);
  for (size_t d = 0; d < b.size(); ++d) {
    int64_t& length = shape[a.size() - b.size() + d];
    if (length != b[d] && length != 1 && b[d] != 1) return std::nullopt;
    if (length == 1) length = b[d];
  }
  uint64_t numel = 1;
  if (c10::safe_multiplies_u64(shape, &numel) || numel > INT64_MAX) return std::nullopt;
  return shape;
}

std::optional<at::DimVector> broadcast_shape(TensorPtrs tensors) {
  std::optional<at::DimVector> shape(tensors.front()->sizes());
  for (const Tensor* t : tensors.slice(1)) {
    if (shape && t) shape = broadcast_shape(*shape, t->sizes());
  }
  return shape;
}

at::DimVector elementwise_strides(at::IntArrayRef shape, TensorPtrs inputs) {
  if (auto strides = agreed_strides(shape, inputs)) return *std::move(strides);
  // An insertion sort, innermost first. The order is partial, so another sort would differ.
  at::DimVector order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (size_t next = 1; next < order.size(); ++next) {
    for (size_t at = next, before = next; before-- > 0;) {
      const Order found = order_of(shape, inputs, order[before], order[at]);
      if (found == Order::kKeep) break;
      if (found == Order::kSwap) std::swap(order[before], order[std::exchange(at, before)]);
    }
  }
  // This differs from the loop below only if there are no elements.
  if (std::is_sorted(order.rbegin(), order.rend())) return c10::contiguous_strides(shape);
  at::DimVector strides(shape.size());
  int64_t inner_elements = 1;
  for (const int64_t d : order)
    strides[d] = std::exchange(inner_elements, inner_elements * shape[d]);
  return strides;
}

at::DimVector dense_strides_like(const Tensor& t) {
  if (t.is_non_overlapping_and_dense()) return at::DimVector(t.strides());
  return at::DimVector(at::infer_dense_strides(t.sizes(), t.strides()));
}

}  // namespace tchk
