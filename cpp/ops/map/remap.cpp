#include "cpp/ops/map/remap.h"

#include <bitset>
#include <numeric>

#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/map/engine.h"
#include "cpp/runtime/stream.h"
#include "cuda/map/tuning.h"

namespace tchk {
namespace {

using kernels::Remap;
using kernels::RemapDim;
using kernels::Rule;
using RemapDims = c10::SmallVector<RemapDim, 6>;

// The dimensions of a plain copy of `t`, to which an op then gives its rules.
RemapDims unchanged_dims(const Tensor& t) {
  RemapDims dims;
  for (int64_t d = 0; d < t.dim(); ++d) dims.push_back({t.size(d), t.stride(d)});
  return dims;
}

at::DimVector sizes_of(const RemapDims& dims) {
  at::DimVector sizes;
  for (const RemapDim& dim : dims) sizes.push_back(dim.size);
  return sizes;
}

// `is_known_dtype` says whether aten's op takes the tensor's.
Outcome<> covers_remap(const Tensor& t, bool is_known_dtype) {
  if (!is_known_dtype) return Decline::kDtype;
  if (t.numel() == 0 || t.dim() == 0 || t.sizes().size() > kMaxMapDims) return Decline::kShape;
  return share_gpu({&t});
}

// Fills the new tensor `out`, in which `dims` have these strides. `op` has all but the dimensions.
Outcome<Tensor> run_remap(Launch& launch, const Tensor& out, at::IntArrayRef strides,
                          const Tensor& t, const RemapDims& dims, Remap op = {}) {
  at::DimVector order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](auto a, auto b) { return strides[a] < strides[b]; });
  for (const int64_t d : order) {
    if (!op.push(dims[d])) return Decline::kShape;
  }
  runtime::check(
      kernels::remap(launch.write(out), launch.read(t), op, width_of(t), launch.stream()));
  return out;
}

Outcome<Tensor> remap_to_format(const Tensor& t, at::MemoryFormat format, const RemapDims& dims,
                                const Remap& op = {}) {
  Launch launch(t.device());
  const Tensor out = launch.empty(sizes_of(dims), t.scalar_type(), format);
  return run_remap(launch, out, out.strides(), t, dims, op);
}

void roll_by(RemapDim& dim, int64_t shift) {
  dim.shift = (dim.shift + dim.size - shift % dim.size) % dim.size;
  dim.rule = dim.shift == 0 ? Rule::kSame : Rule::kWrap;
}

// Keeps the elements where `sign * (column - row - diagonal)` is not negative.
Outcome<Tensor> try_triangle(const Tensor& t, int64_t diagonal, int sign) {
  TCHK_TRY(covers_remap(t, is_ordinary(t.scalar_type())));
  if (t.dim() < 2) return Decline::kShape;
  RemapDims dims = unchanged_dims(t);
  RemapDim &rows = dims[t.dim() - 2], &columns = dims[t.dim() - 1];
  rows.rule = columns.rule = Rule::kTriangle;
  rows.shift = -sign;
  columns.shift = sign;
  Remap op;
  op.margin = -sign * std::clamp(diagonal, -rows.size, columns.size);
  return remap_to_format(t, at::MemoryFormat::Contiguous, dims, op);
}

}  // namespace

Outcome<Tensor> try_roll(const Tensor& t, c10::SymIntArrayRef shifts, at::IntArrayRef along) {
  TCHK_TRY(covers_remap(t, is_ordinary(t.scalar_type())));
  if (shifts.size() != std::max<size_t>(along.size(), 1)) return Decline::kArgument;
  if (along.empty()) {
    // The elements roll as one row.
    if (!t.is_contiguous()) return Decline::kLayout;
    RemapDim row = {t.numel(), 1};
    roll_by(row, shifts[0].expect_int());
    Launch launch(t.device());
    return run_remap(launch, launch.empty(t.sizes(), t.scalar_type()), {1}, t, {row});
  }
  RemapDims dims = unchanged_dims(t);
  for (size_t i = 0; i < along.size(); ++i) {
    int64_t d = along[i];
    if (!wrap_dim(d, t.dim())) return Decline::kArgument;
    roll_by(dims[d], shifts[i].expect_int());
  }
  return remap_to_format(t, at::MemoryFormat::Contiguous, dims);
}

Outcome<Tensor> try_flip(const Tensor& t, at::IntArrayRef along) {
  TCHK_TRY(covers_remap(t, is_bool_or_numeric(t.scalar_type())));
  std::bitset<kMaxMapDims> is_flipped;
  RemapDims dims = unchanged_dims(t);
  Remap op;
  for (int64_t d : along) {
    if (!wrap_dim(d, t.dim()) || is_flipped[d]) return Decline::kArgument;
    is_flipped[d] = true;
    op.start += (dims[d].size - 1) * dims[d].stride;
    dims[d].stride *= -1;
  }
  Launch launch(t.device());
  const Tensor out = launch.empty(t.sizes(), dense_strides_like(t), t.scalar_type());
  return run_remap(launch, out, out.strides(), t, dims, op);
}

Outcome<Tensor> try_triu(const Tensor& t, compat::Diagonal diagonal) {
  return try_triangle(t, c10::SymInt(diagonal).expect_int(), 1);
}

Outcome<Tensor> try_tril(const Tensor& t, compat::Diagonal diagonal) {
  return try_triangle(t, c10::SymInt(diagonal).expect_int(), -1);
}

bool pads_best_in_one_pass(const Tensor& t, c10::SymIntArrayRef padding, const at::Scalar&) {
  if (std::none_of(padding.begin(), padding.end(), [](const c10::SymInt& n) { return n > 0; })) {
    return false;
  }
  const auto before = static_cast<double>(t.numel());
  double after = before;
  for (size_t i = 0; i < std::min(padding.size() / 2, t.sizes().size()); ++i) {
    const double added = 1.0 * padding[2 * i].expect_int() + padding[2 * i + 1].expect_int();
    after *= 1 + added / std::max<int64_t>(t.size(-1 - static_cast<int64_t>(i)), 1);
  }
  return after < tuning::kMinElementsToPadInTwoPasses ||
         after <= tuning::kMaxPaddingGrowth * before;
}

Outcome<Tensor> try_constant_pad_nd(const Tensor& t, c10::SymIntArrayRef padding,
                                    const at::Scalar& value) {
  TCHK_TRY(covers_remap(t, is_bool_or_numeric(t.scalar_type())));
  const auto fill = pattern_of(value, t.scalar_type());
  if (!fill || padding.size() % 2 != 0 || padding.size() / 2 > t.sizes().size()) {
    return Decline::kArgument;
  }
  RemapDims dims = unchanged_dims(t);
  for (size_t i = 0; i < padding.size() / 2; ++i) {
    RemapDim& dim = dims[dims.size() - 1 - i];
    const int64_t before = padding[2 * i].expect_int(), after = padding[2 * i + 1].expect_int();
    // Negative padding cuts, and must leave something. The other bound keeps the sums in range.
    if (std::min(before, after) <= -dim.size || std::max(before, after) > INT32_MAX ||
        dim.size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) <= 0) {
      return Decline::kArgument;
    }
    if (before != 0 || after != 0) {
      dim = {dim.size + before + after, dim.stride, dim.size, Rule::kPad, before};
    }
  }
  Remap op;
  op.fill = *fill;
  return remap_to_format(t, t.suggest_memory_format(), dims, op);
}

Outcome<Tensor> try_upsample(Rule rule, const Tensor& t, c10::SymIntArrayRef sizes,
                             c10::ArrayRef<std::optional<double>> scales) {
  const at::ScalarType dtype = t.scalar_type();
  TCHK_TRY(
      covers_remap(t, dtype == at::kByte || (is_ordinary(dtype) && at::isFloatingType(dtype))));
  if (sizes.size() != scales.size() || t.sizes().size() != 2 + scales.size())
    return Decline::kShape;
  RemapDims dims = unchanged_dims(t);
  double numel = static_cast<double>(t.size(0) * t.size(1));
  for (size_t i = 0; i < scales.size(); ++i) {
    RemapDim& dim = dims[2 + i];
    dim.size = sizes[i].expect_int();
    if (dim.size <= 0) return Decline::kArgument;
    numel *= static_cast<double>(dim.size);
    // Only aten's 2-D op leaves such a dimension alone, whatever its scale.
    if (scales.size() == 2 && dim.size == dim.source_size) continue;
    dim.rule = rule;
    dim.scale = scales[i].value_or(0) > 0
                    ? static_cast<float>(1 / *scales[i])
                    : static_cast<float>(dim.source_size) / static_cast<float>(dim.size);
  }
  // aten refuses some larger ones.
  const bool is_tall = scales.size() == 2 && dims[2].size > UINT16_MAX;
  if (is_tall || numel >= INT32_MAX || t.numel() >= INT32_MAX) return Decline::kShape;
  return remap_to_format(t, t.suggest_memory_format(), dims);
}

}  // namespace tchk
