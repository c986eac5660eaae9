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

#include <cstring>

#include "cpp/core/call.h"
#include "cpp/install/hard_values.h"

namespace tchk::install {
namespace {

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

using Probe = Tensor (*)(const Inputs& x);
#define TCHK_PROBE(...) [](const Inputs& x) -> Tensor { return __VA_ARGS__; }
#define TCHK_CAST_PROBE(dtype) TCHK_PROBE(x.columns.to(at::dtype))
#define TCHK_BINARY_PROBES(op)                                  \
  TCHK_PROBE(x.rows.op(x.columns)), TCHK_PROBE(x.rows.op(0.3)), \
      TCHK_PROBE(x.target().op##_(x.columns))

// These ops compute, so each dtype takes other steps.
const Probe kArithmeticProbes[] = {
    TCHK_CAST_PROBE(kBool),
    TCHK_CAST_PROBE(kByte),
    TCHK_CAST_PROBE(kInt),
    TCHK_CAST_PROBE(kLong),
    TCHK_CAST_PROBE(kHalf),
    TCHK_CAST_PROBE(kBFloat16),
    TCHK_CAST_PROBE(kFloat),
    TCHK_PROBE(x.rows.neg()),
    TCHK_PROBE(x.target().neg_()),
    TCHK_PROBE(x.rows.add(x.columns, 0.3)),
    TCHK_PROBE(x.rows.sub(x.columns, 41)),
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

// These compute their coordinates in floating point.
const Probe kResamplingProbes[] = {
    TCHK_PROBE(at::upsample_nearest1d(x.rows.view({1, kSide, -1}), {47})),
    TCHK_PROBE(at::upsample_nearest2d(x.rows.view({1, 2, -1, kSide}), {21, 47})),
    TCHK_PROBE(at::upsample_nearest3d(x.rows.view({1, 2, 2, -1, kSide}), {3, 5, 47})),
    TCHK_PROBE(at::_upsample_nearest_exact1d(x.rows.view({1, kSide, -1}), {47})),
    TCHK_PROBE(at::_upsample_nearest_exact2d(x.rows.view({1, 2, -1, kSide}), {21, 47})),
    TCHK_PROBE(at::_upsample_nearest_exact3d(x.rows.view({1, 2, 2, -1, kSide}), {3, 5, 47})),
};

// These test or store values, and have one right result on any device.
const Probe kValueProbes[] = {
    TCHK_PROBE(x.target().fill_(0.3)),
    TCHK_PROBE(x.rows.nonzero()),
    TCHK_PROBE(x.rows.count_nonzero()),
};

// So have these, which only move bits.
const Probe kMovingProbes[] = {
    TCHK_PROBE(x.target().zero_()),
    TCHK_PROBE(x.rows.where(x.mask, x.columns)),
    TCHK_PROBE(x.columns.masked_fill(x.mask, 0.3)),
    TCHK_PROBE(x.target().masked_fill_(x.mask, 0.3)),
    TCHK_PROBE(x.mask.nonzero_static(kSide, -1)),
    TCHK_PROBE(x.mask.sum(0)),
    TCHK_PROBE(x.mask.cumsum(1)),
    TCHK_PROBE(x.mask.any(1)),
    TCHK_PROBE(x.mask.all(1)),
    TCHK_PROBE(x.columns.masked_select(x.mask)),
    TCHK_PROBE(x.target().masked_scatter_(x.mask, x.rows)),
    TCHK_PROBE(x.rows.index({x.mask})),
    TCHK_PROBE(x.target().index_put_({x.mask}, x.rows[0][6])),
    TCHK_PROBE(x.rows.index({x.order})),
    TCHK_PROBE(x.target().index_put_({x.order}, x.columns)),
    TCHK_PROBE(x.columns.index_select(0, x.order)),
    TCHK_PROBE(x.rows.gather(1, x.orders)),
    TCHK_PROBE(x.target().index_copy_(0, x.order, x.columns)),
    TCHK_PROBE(x.target().index_fill_(1, x.order.narrow(0, 0, 5), 0.3)),
    TCHK_PROBE(x.target().scatter_(1, x.orders, x.columns)),
    TCHK_PROBE(at::cat({x.rows, x.columns}, 1)),
    TCHK_PROBE(x.rows.roll({3}, {1})),
    TCHK_PROBE(x.rows.flip({1})),
    TCHK_PROBE(at::constant_pad_nd(x.rows, {1, 2}, 0.3)),
    TCHK_PROBE(x.rows.triu(1)),
    TCHK_PROBE(x.rows.tril(-1)),
};

#undef TCHK_BINARY_PROBES
#undef TCHK_CAST_PROBE
#undef TCHK_PROBE

// A copy on the CPU, with the same strides since no result has gaps. Undefined if the call is
// refused.
Tensor result_of(Probe probe, const Inputs& inputs, bool is_aten_alone) {
  Tensor result;
  try {
    const Nesting nesting(is_aten_alone);
    result = probe(inputs);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception&) {
    return {};
  }
  return result.cpu();
}

bool are_same(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.strides() == b.strides() &&
         std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

}  // namespace

void run_probes(c10::Device device, c10::function_ref<void(bool)> on_result) {
  const Nesting aten_alone(true);
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
    const Inputs on_gpu(dtype, device), on_cpu(dtype, at::kCPU);
    // Loading aten's kernels is most of the check's time, so its CPU ops stand in where they may.
    const auto run = [&](c10::ArrayRef<Probe> probes, bool may_use_cpu) {
      for (const Probe probe : probes) {
        const Tensor ours = result_of(probe, on_gpu, /*is_aten_alone=*/false);
        const auto agrees = [&](const Inputs& x) {
          return are_same(ours, result_of(probe, x, /*is_aten_alone=*/true));
        };
        on_result((may_use_cpu && agrees(on_cpu)) || agrees(on_gpu));
      }
    };
    run(kArithmeticProbes, /*may_use_cpu=*/false);
    run(kValueProbes, /*may_use_cpu=*/true);
    if (dtype != at::kFloat) continue;
    run(kResamplingProbes, /*may_use_cpu=*/false);
    run(kMovingProbes, /*may_use_cpu=*/true);
  }
}

}  // namespace tchk::install
