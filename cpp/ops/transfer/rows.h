// dst[dst_rows] = src[src_rows], with the tensors and the indices on any devices.
//
// Each result of a row copy holds a Report, as cpp/ops/transfer/row_call.h describes it.
#pragma once

#include "cpp/ops/transfer/row_call.h"

namespace tchk {

// Waits.
Pending copy_rows(const Tensor& dst, const Rows& dst_rows, const Tensor& src, const Rows& src_rows);

// The rest are a HostTensor's, and start once `after` is done.
Pending queue_write_rows(const Tensor& host, const Rows& rows, const Tensor& src,
                         const Rows& src_rows, const EventPtr& after);
Pending queue_read_rows(const Tensor& host, const Rows& rows, const Tensor& dst,
                        const Rows& dst_rows, const EventPtr& after);
// The same rows of many tensors: host[rows, i] is tensors[i][their_rows]. `mode` gives the
// direction.
Pending queue_stacked_rows(const Tensor& host, const Rows& rows, TensorPtrs tensors,
                           const Rows& their_rows, RowMode mode, const EventPtr& after);
// All of a HostTensor. The upload gives its new tensor.
EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after);
Pending queue_upload(const Tensor& host, c10::Device device, const EventPtr& after);

}  // namespace tchk
