// The compact family's entries of the override table.
#pragma once

#include <ATen/ops/_index_put_impl_cuda_dispatch.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/all_cuda_dispatch.h>
#include <ATen/ops/all_ops.h>
#include <ATen/ops/any_cuda_dispatch.h>
#include <ATen/ops/any_ops.h>
#include <ATen/ops/count_nonzero_cuda_dispatch.h>
#include <ATen/ops/count_nonzero_ops.h>
#include <ATen/ops/cumsum_cuda_dispatch.h>
#include <ATen/ops/cumsum_ops.h>
#include <ATen/ops/index_cuda_dispatch.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/masked_scatter_cuda_dispatch.h>
#include <ATen/ops/masked_scatter_ops.h>
#include <ATen/ops/masked_select_cuda_dispatch.h>
#include <ATen/ops/masked_select_ops.h>
#include <ATen/ops/nonzero_cuda_dispatch.h>
#include <ATen/ops/nonzero_ops.h>
#include <ATen/ops/nonzero_static_ops.h>
#include <ATen/ops/sum_cuda_dispatch.h>
#include <ATen/ops/sum_ops.h>

#include "cpp/compat.h"
#include "cpp/ops/compact/counts.h"
#include "cpp/ops/compact/mask_index.h"
#include "cpp/ops/compact/masked_scatter.h"
#include "cpp/ops/compact/masked_select.h"
#include "cpp/ops/compact/nonzero.h"
#include "cpp/ops/override.h"

namespace tchk {

// Fits the arguments of each indexing op.
template <class... Rest>
bool indexes_by_mask(const Tensor& t, const Indices& indices, Rest...) {
  return sole_mask(t, indices).defined();
}

// Other sums are not counts.
template <class... Rest>
bool takes_a_mask(const Tensor& t, Rest...) {
  return t.scalar_type() == at::kBool;
}

constexpr auto kCompactFamily = family(
    "compact",  //
    Override<at::_ops::nonzero>{"nonzero", try_nonzero, at::cuda::nonzero},
    Override<at::_ops::nonzero_out>{"nonzero", try_nonzero_out, at::cuda::nonzero_outf},
    Override<at::_ops::nonzero_static>{"nonzero_static", try_nonzero_static,
                                       TCHK_ATEN_NONZERO_STATIC()},
    Override<at::_ops::nonzero_static_out>{"nonzero_static", try_nonzero_static_out,
                                           TCHK_ATEN_NONZERO_STATIC(_outf)},
    Override<at::_ops::count_nonzero_dim_IntList>{"count_nonzero", try_count_nonzero,
                                                  at::cuda::count_nonzero},
    Override<at::_ops::sum_dim_IntList>{"sum", try_sum, at::cuda::sum, takes_a_mask},
    Override<at::_ops::cumsum>{"cumsum", try_cumsum, at::cuda::cumsum, takes_a_mask},
    Override<at::_ops::any>{"any", TestForms<Test::kAny>::try_whole, at::cuda::any},
    Override<at::_ops::any_dim>{"any", TestForms<Test::kAny>::try_dim, at::cuda::any},
    Override<at::_ops::any_dims>{"any", TestForms<Test::kAny>::try_dims, at::cuda::any},
    Override<at::_ops::all>{"all", TestForms<Test::kAll>::try_whole, at::cuda::all},
    Override<at::_ops::all_dim>{"all", TestForms<Test::kAll>::try_dim, at::cuda::all},
    Override<at::_ops::all_dims>{"all", TestForms<Test::kAll>::try_dims, at::cuda::all},
    Override<at::_ops::masked_select>{"masked_select", try_masked_select, at::cuda::masked_select},
    Override<at::_ops::masked_select_out>{"masked_select", try_masked_select_out,
                                          at::cuda::masked_select_outf},
    Override<at::_ops::masked_scatter_>{"masked_scatter_", try_masked_scatter_,
                                        at::cuda::masked_scatter_},
    Override<at::_ops::index_Tensor>{"index", try_index, at::cuda::index, indexes_by_mask},
    Override<at::_ops::index_Tensor_out>{"index", try_index_out, at::cuda::index_outf,
                                         indexes_by_mask},
    Override<at::_ops::_index_put_impl_>{"index_put_", try_index_put_, at::cuda::_index_put_impl_,
                                         indexes_by_mask});

}  // namespace tchk
