// The map family's entries of the override table.
#pragma once

#include <ATen/ops/_to_copy_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/_to_copy_ops.h>
#include <ATen/ops/_upsample_nearest_exact1d_cuda_dispatch.h>
#include <ATen/ops/_upsample_nearest_exact1d_ops.h>
#include <ATen/ops/_upsample_nearest_exact2d_cuda_dispatch.h>
#include <ATen/ops/_upsample_nearest_exact2d_ops.h>
#include <ATen/ops/_upsample_nearest_exact3d_cuda_dispatch.h>
#include <ATen/ops/_upsample_nearest_exact3d_ops.h>
#include <ATen/ops/add_cuda_dispatch.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/cat_cuda_dispatch.h>
#include <ATen/ops/cat_ops.h>
#include <ATen/ops/constant_pad_nd_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/constant_pad_nd_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/div_cuda_dispatch.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/eq_cuda_dispatch.h>
#include <ATen/ops/eq_ops.h>
#include <ATen/ops/flip_cuda_dispatch.h>
#include <ATen/ops/flip_ops.h>
#include <ATen/ops/ge_cuda_dispatch.h>
#include <ATen/ops/ge_ops.h>
#include <ATen/ops/gt_cuda_dispatch.h>
#include <ATen/ops/gt_ops.h>
#include <ATen/ops/le_cuda_dispatch.h>
#include <ATen/ops/le_ops.h>
#include <ATen/ops/lt_cuda_dispatch.h>
#include <ATen/ops/lt_ops.h>
#include <ATen/ops/mul_cuda_dispatch.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/ne_cuda_dispatch.h>
#include <ATen/ops/ne_ops.h>
#include <ATen/ops/neg_cuda_dispatch.h>
#include <ATen/ops/neg_ops.h>
#include <ATen/ops/roll_cuda_dispatch.h>
#include <ATen/ops/roll_ops.h>
#include <ATen/ops/sub_cuda_dispatch.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/tril_cuda_dispatch.h>
#include <ATen/ops/tril_ops.h>
#include <ATen/ops/triu_cuda_dispatch.h>
#include <ATen/ops/triu_ops.h>
#include <ATen/ops/upsample_nearest1d_cuda_dispatch.h>
#include <ATen/ops/upsample_nearest1d_ops.h>
#include <ATen/ops/upsample_nearest2d_cuda_dispatch.h>
#include <ATen/ops/upsample_nearest2d_ops.h>
#include <ATen/ops/upsample_nearest3d_cuda_dispatch.h>
#include <ATen/ops/upsample_nearest3d_ops.h>

#include "cpp/ops/map/arithmetic.h"
#include "cpp/ops/map/cat.h"
#include "cpp/ops/map/copy.h"
#include "cpp/ops/map/remap.h"
#include "cpp/ops/override.h"

namespace tchk {

// clang-format off
// The new, in-place and `out` forms of a binary op. The last arguments are those of BinaryForms.
#define TCHK_BINARY(op, overload, out_overload, ...)                                        \
  Override<at::_ops::op##_##overload>{#op, BinaryForms<__VA_ARGS__>::try_new, at::cuda::op}, \
  Override<at::_ops::op##__##overload>{#op "_", BinaryForms<__VA_ARGS__>::try_in_place,      \
                                       at::cuda::op##_},                                     \
  Override<at::_ops::op##_##out_overload>{#op, BinaryForms<__VA_ARGS__>::try_out,            \
                                          at::cuda::op##_outf}

// Arithmetic needs no entries for a scalar: aten wraps it in a tensor, and dispatches again.
#define TCHK_COMPARISON(op, binary)                    \
  TCHK_BINARY(op, Tensor, Tensor_out, binary, Tensor), \
  TCHK_BINARY(op, Scalar, Scalar_out, binary, at::Scalar)

#define TCHK_UPSAMPLE(op, rule) \
  Override<at::_ops::op>{#op, try_upsample_by<kernels::Rule::rule>, at::cuda::op##_symint}
// clang-format on

constexpr auto kMapFamily =
    family("map",  //
           Override<at::_ops::copy_>{"copy_", try_copy_, copy_by_aten, involves_no_host},
           Override<at::_ops::_to_copy>{"copy_", try_cast, at::compositeexplicitautograd::_to_copy,
                                        only_casts},
           Override<at::_ops::cat>{"cat", try_cat, at::cuda::cat},
           Override<at::_ops::cat_out>{"cat", try_cat_out, at::cuda::cat_outf},
           Override<at::_ops::roll>{"roll", try_roll, at::cuda::roll_symint},
           Override<at::_ops::flip>{"flip", try_flip, at::cuda::flip},
           Override<at::_ops::constant_pad_nd>{
               "constant_pad_nd", try_constant_pad_nd,
               at::compositeexplicitautograd::constant_pad_nd_symint, pads_best_in_one_pass},
           Override<at::_ops::triu>{"triu", try_triu, TCHK_ATEN_TRIANGLE(triu)},
           Override<at::_ops::tril>{"tril", try_tril, TCHK_ATEN_TRIANGLE(tril)},
           TCHK_UPSAMPLE(upsample_nearest1d, kNearest),  //
           TCHK_UPSAMPLE(upsample_nearest2d, kNearest),  //
           TCHK_UPSAMPLE(upsample_nearest3d, kNearest),
           TCHK_UPSAMPLE(_upsample_nearest_exact1d, kNearestExact),
           TCHK_UPSAMPLE(_upsample_nearest_exact2d, kNearestExact),
           TCHK_UPSAMPLE(_upsample_nearest_exact3d, kNearestExact),
           Override<at::_ops::neg>{"neg", try_neg, at::cuda::neg},
           Override<at::_ops::neg_>{"neg_", try_neg_, at::cuda::neg_},
           Override<at::_ops::neg_out>{"neg", try_neg_out, at::cuda::neg_outf},
           TCHK_BINARY(add, Tensor, out, Binary::kAdd, Tensor, at::Scalar),
           TCHK_BINARY(sub, Tensor, out, Binary::kSub, Tensor, at::Scalar),
           TCHK_BINARY(mul, Tensor, out, Binary::kMul, Tensor),
           TCHK_BINARY(div, Tensor, out, Binary::kDiv, Tensor),  //
           TCHK_COMPARISON(eq, Binary::kEq), TCHK_COMPARISON(ne, Binary::kNe),
           TCHK_COMPARISON(lt, Binary::kLt), TCHK_COMPARISON(le, Binary::kLe),
           TCHK_COMPARISON(gt, Binary::kGt), TCHK_COMPARISON(ge, Binary::kGe));

#undef TCHK_BINARY
#undef TCHK_COMPARISON
#undef TCHK_UPSAMPLE

}  // namespace tchk
