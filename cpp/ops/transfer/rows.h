// dst[dst_rows] = src[src_rows], with the tensors and the indices on any devices.
//
// Each result of a row copy holds a Report, as cpp/ops/transfer/row_job.h describes it.
#pragma once

#include "cpp/ops/transfer/row_list.h"

namespace tchk {

// Waits.
Pending copy_rows(const Tensor& dst, const Rows& dst_rows, const Tensor& src, const Rows& src_rows);

// These two are a HostTensor's, and start once `after` is done.
Pending queue_write_rows(const Tensor& host, const Rows& rows, const Tensor& src,
                         const Rows& src_rows, const EventPtr& after);
Pending queue_read_rows(const Tensor& host, const Rows& rows, const Tensor& dst,
                        const Rows& dst_rows, const EventPtr& after);
// The same for all of it. The upload gives its new tensor.
EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after);
Pending queue_upload(const Tensor& host, c10::Device device, const EventPtr& after);

}  // namespace tchk
