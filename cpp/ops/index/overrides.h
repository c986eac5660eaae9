// The index family's entries of the override table.
#pragma once

#include <ATen/ops/_index_put_impl_cuda_dispatch.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/gather_cuda_dispatch.h>
#include <ATen/ops/gather_ops.h>
#include <ATen/ops/index_copy_cuda_dispatch.h>
#include <ATen/ops/index_copy_ops.h>
#include <ATen/ops/index_cuda_dispatch.h>
#include <ATen/ops/index_fill_cuda_dispatch.h>
#include <ATen/ops/index_fill_ops.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/index_select_cuda_dispatch.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/scatter_cuda_dispatch.h>
#include <ATen/ops/scatter_ops.h>

#include "cpp/ops/index/gather.h"
#include "cpp/ops/index/scatter.h"
#include "cpp/ops/override.h"

namespace tchk {

// Fits the arguments of each indexing op. The compact family has their entries for a mask.
template <class... Rest>
bool indexes_by_integers(const Tensor&, const Indices& indices, Rest...) {
  return sole_integer_index(indices).has_value();
}

constexpr auto kIndexFamily = family(
    "index",  //
    Override<at::_ops::index_select>{"index_select", try_index_select, at::cuda::index_select},
    Override<at::_ops::index_select_out>{"index_select", try_index_select_out,
                                         at::cuda::index_select_outf},
    Override<at::_ops::gather>{"gather", try_gather, at::cuda::gather},
    Override<at::_ops::gather_out>{"gather", try_gather_out, at::cuda::gather_outf},
    Override<at::_ops::index_Tensor>{"index", try_integer_index, at::cuda::index,
                                     indexes_by_integers},
    Override<at::_ops::index_Tensor_out>{"index", try_integer_index_out, at::cuda::index_outf,
                                         indexes_by_integers},
    Override<at::_ops::index_copy_>{"index_copy_", try_index_copy_, at::cuda::index_copy_, nullptr,
                                    index_copy_races},
    Override<at::_ops::index_fill__int_Scalar>{"index_fill_", try_index_fill_,
                                               at::cuda::index_fill_},
    Override<at::_ops::scatter__src>{"scatter_", try_scatter_, at::cuda::scatter_, nullptr,
                                     scatter_races},
    Override<at::_ops::scatter__value>{"scatter_", try_scatter_, at::cuda::scatter_},
    Override<at::_ops::_index_put_impl_>{"index_put_", try_integer_index_put_,
                                         at::cuda::_index_put_impl_, indexes_by_integers,
                                         index_put_races});

}  // namespace tchk
