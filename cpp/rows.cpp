// dst[dst_rows] = src[src_rows], with the tensors and the indices on any devices.
#include "cpp/rows.h"

#include <ATen/ops/index_select.h>
#include <ATen/ops/zeros.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/host_tensor.h"
#include "cpp/row_list.h"
#include "cpp/views.h"

namespace tchk {
namespace {

constexpr int64_t kRowStagingBytes = 32 << 20;
constexpr int64_t kMostStagedRows = 1 << 20;
constexpr int64_t kFaultWords = sizeof(kernels::RowFault) / sizeof(int64_t);

struct RowEnd {
  const Tensor& tensor;
  const char* name;
  const RowsArg& rows;
  const char* rows_name;
};

// Checks the two tensors, and returns the number of rows of `dst`.
int64_t checked_rows(const RowEnd& dst, const RowEnd& src) {
  require_copyable(dst.tensor, dst.name, src.tensor, src.name);
  for (const RowEnd* end : {&dst, &src}) {
    if (end->tensor.dim() == 0) invalid("`", end->name, "` must have rows, but has no dimensions");
  }
  const at::IntArrayRef dst_row = dst.tensor.sizes().slice(1),
                        src_row = src.tensor.sizes().slice(1);
  if (dst_row != src_row) {
    invalid("`", src.name, "` must have rows of the shape of `", dst.name, "`'s, ", dst_row,
            ", but they have shape ", src_row);
  }
  return dst.tensor.size(0);
}

// Whether the row kernels take rows of this geometry and these lazy signs.
bool kernels_cover_rows(const Tensor& dst, const Tensor& src) {
  return sign_flip(dst, src) &&
         layout_of(dst.sizes(), {&dst, &src}, /*skipped_dims=*/1).rank() <= kernels::kMaxWholeRank;
}

kernels::RowTensors row_tensors(Launch& launch, const Tensor& dst, const Tensor& src) {
  return {launch.write(dst),
          launch.read(src),
          {dst.stride(0), src.stride(0)},
          layout_of(dst.sizes(), {&dst, &src}, /*skipped_dims=*/1),
          width_of(dst),
          sign_flip(dst, src).value(),
          host_side_of(dst, &src)};
}

Queued finished(const kernels::RowFault& fault) {
  const Tensor words = at::zeros({kFaultWords}, at::kLong);
  std::memcpy(words.mutable_data_ptr(), &fault, sizeof(fault));
  return {nullptr, boxed(std::vector{words})};
}

bool has_fault(const Queued& done) {
  return *done.tensors->front().const_data_ptr<int64_t>() != kernels::RowFault::kNone;
}

// Copies one batch of rows, where `dst` and `src` are stored bits.
using BatchCopy = std::function<void(const Tensor& dst, const Tensor& targets, const Tensor& src,
                                     const Tensor& sources)>;

void copy_batch_with_aten(const Tensor& dst, const Tensor& targets, const Tensor& src,
                          const Tensor& sources) {
  const Tensor rows = src.index_select(0, sources.to(src.device())).to(dst.device());
  dst.index_copy_(0, targets.to(dst.device()), rows);
}

// Between a GPU and pageable memory: the CPU moves one side's rows, and the kernel the other's.
BatchCopy staged_batch_copy(c10::Device gpu, int64_t pairs, int64_t row_bytes) {
  const int64_t bytes = row_bytes > kRowStagingBytes / pairs ? kRowStagingBytes : pairs * row_bytes;
  const Tensor buffer = pinned_empty({bytes}, at::kByte);
  const Tensor index_buffer = pinned_empty({std::min(pairs, kMostStagedRows)}, at::kLong);
  return [=](const Tensor& dst, const Tensor& targets, const Tensor& src, const Tensor& sources) {
    at::DimVector sizes(dst.sizes());
    sizes[0] = targets.size(0);
    Tensor staged =
        buffer.view(dst.scalar_type()).narrow(0, 0, c10::multiply_integers(sizes)).view(sizes);
    const Tensor gpu_rows =
        index_buffer.narrow(0, 0, sizes[0]).copy_(dst.is_cuda() ? targets : sources);
    if (dst.is_cuda()) at::index_select_out(staged, src, 0, sources);

    Launch launch(gpu);
    if (dst.is_cuda()) {
      move_listed_rows(launch, dst, staged, gpu_rows, Listed::kTargets);
    } else {
      move_listed_rows(launch, staged, src, gpu_rows, Listed::kSources);
    }
    launch.wait();
    if (dst.is_cpu()) dst.index_copy_(0, targets, staged);
  };
}

enum class RowMode {
  kBlocking,
  // Into a HostTensor. A source in host memory is snapshotted, and so need not be pinned.
  kQueuedWrite,
  kQueuedRead,
};

class RowJob {
 public:
  RowJob(const RowEnd& dst, const RowEnd& src)
      : dst_(dst.tensor),
        src_(src.tensor),
        targets_(dst.rows, dst.rows_name, checked_rows(dst, src), src.rows),
        sources_(src.rows, src.rows_name, src_.size(0), dst.rows) {
    const auto wanted = targets_.known_length(), given = sources_.known_length();
    if (wanted && given && *wanted != *given) {
      invalid("`", sources_.name(), "` must list as many rows as `", targets_.name(), "`, ",
              *wanted, ", but lists ", *given);
    }
  }

  // The GPU that holds a tensor, or else the CPU.
  c10::Device tensor_device() const { return dst_.is_cuda() ? dst_.device() : src_.device(); }

  // The same, counting the indices too.
  c10::Device any_device() const {
    if (tensor_device().is_cuda()) return tensor_device();
    return targets_.device().is_cuda() ? targets_.device() : sources_.device();
  }

  Queued run_and_wait() {
    if (any_device().is_cuda()) runtime::announce_wait();
    if (const auto fault = range_fault()) return finished(*fault);
    Queued done =
        can_queue_on(tensor_device(), RowMode::kBlocking) ? run_kernels() : run_in_batches();
    if (!has_fault(done)) bump_version(dst_);
    return done;
  }

  // Queues the copy on `device` if it can, and otherwise waits and copies.
  Queued run_after(const EventPtr& after, c10::Device device, RowMode mode) {
    if (const auto fault = range_fault()) return {after, finished(*fault).tensors};
    if (!can_queue_on(device, mode)) {
      if (after) after->synchronize();
      return run_and_wait();
    }
    Launch launch(device);
    if (after) runtime::make_stream_wait(device, *after);
    const Tensor fault = queue(launch, mode);
    // The GPU has yet to check the indices, so `dst_` has to count as changed.
    bump_version(dst_);
    return {launch.record(), boxed(std::vector{fault})};
  }

 private:
  std::optional<kernels::RowFault> range_fault() const {
    const auto fault = targets_.range_fault();
    return fault ? fault : sources_.range_fault();
  }

  bool can_queue_on(c10::Device device, RowMode mode) const {
    const int64_t pairs = kernels::most_pairs(targets_.outline(), sources_.outline());
    // A few rows of a large table are not worth a copy of it all.
    const bool is_worth_a_snapshot =
        static_cast<int64_t>(src_.nbytes()) <= kRowStagingBytes || pairs >= src_.size(0) / 2;
    return runtime::has_kernels(device) && kernels_cover_rows(dst_, src_) &&
           pairs <= kernels::RowCopy::kMaxPairs && is_reachable(dst_, device) &&
           (mode == RowMode::kQueuedWrite && src_.is_cpu() ? is_worth_a_snapshot
                                                           : is_reachable(src_, device));
  }

  // Returns the tensor that receives the fault.
  Tensor queue(Launch& launch, RowMode mode) {
    const Tensor fault = pinned_empty({kFaultWords}, at::kLong);
    std::memset(fault.mutable_data_ptr(), 0, sizeof(kernels::RowFault));
    const Tensor src = mode == RowMode::kQueuedWrite ? launch.snapshot(src_) : src_;
    kernels::RowCopy copy = {row_tensors(launch, dst_, src), targets_.on_device(launch),
                             sources_.on_device(launch)};
    copy.tensors.in_background = mode != RowMode::kBlocking;
    copy.scratch = launch.scratch(kernels::RowPlan(copy).bytes);
    copy.fault = launch.write_as<kernels::RowFault>(fault);
    runtime::check(kernels::copy_rows(copy, launch.stream()));
    tally(true);
    return fault;
  }

  Queued run_kernels() {
    Launch launch(tensor_device());
    const Tensor fault = queue(launch, RowMode::kBlocking);
    launch.wait();
    return {nullptr, boxed(std::vector{fault})};
  }

  Queued run_in_batches() {
    kernels::RowFault fault;
    const auto pairs = pair_on_host(targets_, sources_, fault);
    const Tensor dst = stored_bits(dst_), src = bits_to_store(dst_, src_);
    const bool stages =
        tally(dst.is_cpu() != src.is_cpu() && share_gpu({dst.is_cpu() ? &src : &dst}) &&
              dst.dim() <= kernels::kMaxWholeRank + 1);
    if (!pairs || pairs->targets.numel() == 0 || dst.numel() == 0) return finished(fault);

    const int64_t count = pairs->targets.numel();
    const auto row_bytes = [](const Tensor& t) { return t.numel() / t.size(0) * width_of(t); };
    const BatchCopy copy_batch =
        stages ? staged_batch_copy(tensor_device(), count, row_bytes(dst)) : copy_batch_with_aten;
    for_each_slab(
        {dst, src}, /*first_dim=*/1, kRowStagingBytes / width_of(dst), [&](const auto& part) {
          const int64_t batch = std::min(kMostStagedRows, kRowStagingBytes / row_bytes(part[0]));
          for (int64_t first = 0; first < count; first += batch) {
            copy_batch(part[0], pairs->targets.slice(0, first, first + batch), part[1],
                       pairs->sources.slice(0, first, first + batch));
          }
        });
    return finished(fault);
  }

  const Tensor& dst_;
  const Tensor& src_;
  RowChoice targets_;
  RowChoice sources_;
};

}  // namespace

void move_listed_rows(Launch& launch, const Tensor& dst, const Tensor& src, const Tensor& list,
                      Listed listed) {
  const kernels::RowTensors tensors = row_tensors(launch, dst, src);
  kernels::TrustedPairs pairs;
  pairs.length = list.size(0);
  (listed == Listed::kTargets ? pairs.targets : pairs.sources) =
      static_cast<const int64_t*>(launch.read(list));
  runtime::check(kernels::move_rows(tensors, pairs, launch.stream()));
}

Queued copy_rows_(const Tensor& dst, const RowsArg& dst_rows, const Tensor& src,
                  const RowsArg& src_rows) {
  const OpScope op("copy_rows_", {&dst, &src});
  RowJob job({dst, "dst", dst_rows, "dst_rows"}, {src, "src", src_rows, "src_rows"});
  runtime::refuse_in_capture("reports bad indices to the host");
  return job.run_and_wait();
}

Queued queue_write_rows(const Tensor& host, const RowsArg& rows, const Tensor& src,
                        const RowsArg& src_rows, const EventPtr& after) {
  const OpScope op("HostTensor::write_rows", {&src});
  prepare_to_queue(host);
  RowJob job({host, "self", rows, "rows"}, {src, "src", src_rows, "src_rows"});
  return job.run_after(after, queue_device(job.any_device(), after), RowMode::kQueuedWrite);
}

Queued queue_read_rows(const Tensor& host, const RowsArg& rows, const Tensor& dst,
                       const RowsArg& dst_rows, const EventPtr& after) {
  const OpScope op("HostTensor::read_rows", {&dst});
  prepare_to_queue(host);
  RowJob job({dst, "dst", dst_rows, "dst_rows"}, {host, "self", rows, "rows"});
  // A `dst` on the CPU can be read as soon as this returns, so that copy is never queued.
  return job.run_after(after, dst.device(), RowMode::kQueuedRead);
}

}  // namespace tchk
