// The select family's entries of the override table.
#pragma once

#include <ATen/ops/fill_cuda_dispatch.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/masked_fill_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/masked_fill_cuda_dispatch.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/where_cuda_dispatch.h>
#include <ATen/ops/where_ops.h>
#include <ATen/ops/zero_cuda_dispatch.h>
#include <ATen/ops/zero_ops.h>

#include "cpp/ops/override.h"
#include "cpp/ops/select/fill.h"
#include "cpp/ops/select/masked_fill.h"
#include "cpp/ops/select/where.h"

namespace tchk {

constexpr auto kSelectFamily =
    family("select",  //
           Override<at::_ops::zero_>{"zero_", try_zero_, at::cuda::zero_},
           Override<at::_ops::fill__Scalar>{"fill_", try_fill_, at::cuda::fill_},
           Override<at::_ops::fill__Tensor>{"fill_", try_fill_, at::cuda::fill_},
           Override<at::_ops::where_self>{"where", try_where, at::cuda::where},
           Override<at::_ops::where_self_out>{"where", try_where_out, at::cuda::where_outf},
           Override<at::_ops::masked_fill_Scalar>{"masked_fill", try_masked_fill,
                                                  at::compositeexplicitautograd::masked_fill},
           Override<at::_ops::masked_fill_Tensor>{"masked_fill", try_masked_fill,
                                                  at::compositeexplicitautograd::masked_fill},
           Override<at::_ops::masked_fill__Scalar>{"masked_fill_", try_masked_fill_,
                                                   at::cuda::masked_fill_},
           Override<at::_ops::masked_fill__Tensor>{"masked_fill_", try_masked_fill_,
                                                   at::cuda::masked_fill_});

}  // namespace tchk
