#include "cpp/install/probes.h"

#include <ATen/ops/_upsample_nearest_exact1d.h>
#include <ATen/ops/_upsample_nearest_exact2d.h>
#include <ATen/ops/_upsample_nearest_exact3d.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/upsample_nearest1d.h>
#include <ATen/ops/upsample_nearest2d.h>
#include <ATen/ops/upsample_nearest3d.h>

#include <limits>

#include "cpp/core/call.h"

namespace tchk::install {
namespace {

using Limits = std::numeric_limits<float>;

// clang-format off
const float kHardValues[] = {
    0.0f, -0.0f, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), -Limits::quiet_NaN(),
    // Subnormal in f32, bf16 and f16, and least in f32.
    Limits::denorm_min(), -0x1p-130f, 0x1.8p-23f, Limits::min(),
    // At the ends of f16, f32, u8, i32 and i64.
    65504.0f, 65520.0f, Limits::max(), 255.5f, -1.5f, 0x1p31f, -0x1p31f, 0x1p63f,
    // Ties for bf16 and f16.
    0x1.01p0f, 0x1.03p0f, 0x1.002p0f, 0x1.006p0f,
    // Their products and quotients show a fused multiply-add, or a reciprocal.
    0x1.001p0f, 1.0f, -1.0f, 0.1f, 0.3f, 1.0f / 3, 41.0f, 7.0f, 1.1e10f, -2.5e-5f,
};
// clang-format on
constexpr int64_t kSide = std::size(kHardValues);

// Square tensors of one dtype.
struct Inputs {
  Inputs(at::ScalarType dtype, c10::Device device) {
    const Tensor values = at::from_blob(const_cast<float*>(kHardValues), {kSide}, at::kFloat);
    rows = values.to(dtype).repeat({kSide, 1}).to(device);
    columns = rows.t();
    mask = at::arange(kSide * kSide).remainder(5).lt(2).view({kSide, kSide}).to(device);
    order = at::arange(kSide).mul(7).remainder(kSide).to(device);
    orders = order.expand({kSide, kSide});
  }

  // For an op that writes.
  Tensor target() const {
    const Nesting unchecked(true);
    return rows.clone();
  }

  // Between them these two have every pair of values.
  Tensor rows, columns;
  Tensor mask;
  // A permutation, and the same in each row.
  Tensor order, orders;
};

using Probe = void (*)(const Inputs& x);
#define TCHK_PROBE(...) [](const Inputs& x) { __VA_ARGS__; }
#define TCHK_BINARY_PROBES(op)                                  \
  TCHK_PROBE(x.rows.op(x.columns)), TCHK_PROBE(x.rows.op(0.3)), \
      TCHK_PROBE(x.target().op##_(x.columns))

// These ops compute, so each dtype takes other steps.
const Probe kArithmeticProbes[] = {
    TCHK_PROBE(for (const auto dtype : {at::kBool, at::kByte, at::kInt, at::kLong, at::kHalf,
                                        at::kBFloat16, at::kFloat}) x.columns.to(dtype)),
    TCHK_PROBE(x.rows.neg(), x.target().neg_()),
    TCHK_PROBE(x.rows.add(x.columns, 0.3), x.rows.sub(x.columns, 41)),
    TCHK_PROBE(x.target().fill_(0.3), x.rows.nonzero(), x.rows.count_nonzero()),
    TCHK_BINARY_PROBES(add),
    TCHK_BINARY_PROBES(sub),
    TCHK_BINARY_PROBES(mul),
    TCHK_BINARY_PROBES(div),
    TCHK_BINARY_PROBES(eq),
    TCHK_BINARY_PROBES(ne),
    TCHK_BINARY_PROBES(lt),
    TCHK_BINARY_PROBES(le),
    TCHK_BINARY_PROBES(gt),
    TCHK_BINARY_PROBES(ge),
};

// These only move bits.
const Probe kMovingProbes[] = {
    TCHK_PROBE(x.target().zero_()),
    TCHK_PROBE(x.rows.where(x.mask, x.columns)),
    TCHK_PROBE(x.columns.masked_fill(x.mask, 0.3), x.target().masked_fill_(x.mask, 0.3)),
    TCHK_PROBE(x.mask.nonzero_static(kSide, -1)),
    TCHK_PROBE(x.mask.sum(0), x.mask.cumsum(1), x.mask.any(1), x.mask.all(1)),
    TCHK_PROBE(x.columns.masked_select(x.mask), x.target().masked_scatter_(x.mask, x.rows)),
    TCHK_PROBE(x.rows.index({x.mask}), x.target().index_put_({x.mask}, x.rows[0][6])),
    TCHK_PROBE(x.rows.index({x.order}), x.target().index_put_({x.order}, x.columns)),
    TCHK_PROBE(x.columns.index_select(0, x.order), x.rows.gather(1, x.orders)),
    TCHK_PROBE(x.target().index_copy_(0, x.order, x.columns)),
    TCHK_PROBE(x.target().index_fill_(1, x.order.narrow(0, 0, 5), 0.3)),
    TCHK_PROBE(x.target().scatter_(1, x.orders, x.columns)),
    TCHK_PROBE(at::cat({x.rows, x.columns}, 1), x.rows.roll({3}, {1}), x.rows.flip({1})),
    TCHK_PROBE(at::constant_pad_nd(x.rows, {1, 2}, 0.3), x.rows.triu(1), x.rows.tril(-1)),
    TCHK_PROBE(at::upsample_nearest1d(x.rows.view({1, kSide, -1}), {47})),
    TCHK_PROBE(at::upsample_nearest2d(x.rows.view({1, 2, -1, kSide}), {21, 47})),
    TCHK_PROBE(at::upsample_nearest3d(x.rows.view({1, 2, 2, -1, kSide}), {3, 5, 47})),
    TCHK_PROBE(at::_upsample_nearest_exact1d(x.rows.view({1, kSide, -1}), {47})),
    TCHK_PROBE(at::_upsample_nearest_exact2d(x.rows.view({1, 2, -1, kSide}), {21, 47})),
    TCHK_PROBE(at::_upsample_nearest_exact3d(x.rows.view({1, 2, 2, -1, kSide}), {3, 5, 47})),
};

#undef TCHK_BINARY_PROBES
#undef TCHK_PROBE

void run_each(c10::ArrayRef<Probe> probes, at::ScalarType dtype, c10::Device device) {
  const Nesting unchecked(true);
  const Inputs inputs(dtype, device);
  const Nesting checked(false);
  for (const Probe probe : probes) {
    try {
      probe(inputs);
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const c10::Error&) {
      // aten's own kernel has refused the call.
    }
  }
}

}  // namespace

void run_probes(c10::Device device) {
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
    run_each(kArithmeticProbes, dtype, device);
  }
  run_each(kMovingProbes, at::kFloat, device);
}

}  // namespace tchk::install
