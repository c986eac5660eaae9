// Argument checks. Each throws an error that names the argument, what it must be and what it is.
#pragma once

#include <ATen/core/DimVector.h>

#include "cpp/runtime/error.h"
#include "cpp/runtime/tensor.h"

namespace tchk {

// Such as "srcs[3]".
std::string element_name(const char* list, size_t position);

// Defined, neither sparse nor nested, and within its storage.
void require_strided(const Tensor& t, const char* name);
// Strided, of a bool or numeric dtype, and backed by CPU or CUDA memory.
void require_data(const Tensor& t, const char* name);
void require_mask(const Tensor& mask, const char* name);
// aten finds this fault only after it has written the tensor.
void require_writable(const Tensor& t, const char* name);
void require_same_dtype(const Tensor& t, const char* name, const Tensor& like,
                        const char* like_name);
void require_same_device(const Tensor& t, const char* name, const Tensor& like,
                         const char* like_name);
void require_same_shape(const Tensor& t, const char* name, const Tensor& like,
                        const char* like_name);
void require_no_grad(const Tensor& t, const char* name);
void require_apart(const Tensor& target, const char* name, const Tensor& other,
                   const char* other_name);
// From each other, and from `inputs`. The names are those of the lists.
void require_all_apart(TensorPtrs targets, const char* name, TensorPtrs inputs = {},
                       const char* inputs_name = "");
// All that a copy needs of its two ends, but for their shapes.
void require_copyable(const Tensor& dst, const char* dst_name, const Tensor& src,
                      const char* src_name);
// `row_bytes` is the size of one row of the output.
void require_capacity(int64_t capacity, int64_t row_bytes);

// Returns the shape that `t` and `shape` broadcast to.
at::DimVector require_broadcast(const Tensor& t, const char* name, at::IntArrayRef shape,
                                const char* shape_name);
void require_expands_to(const Tensor& t, const char* name, const Tensor& target,
                        const char* target_name);

}  // namespace tchk
