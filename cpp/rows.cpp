// dst[dst_rows] = src[src_rows], with the tensors and the indices on any devices.
#include <ATen/ops/empty.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/host_tensor.h"
#include "cpp/row_list.h"
#include "cpp/row_move.h"
#include "cpp/select.h"
#include "cpp/staged_rows.h"
#include "cpp/views.h"

namespace tchk {
namespace {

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

// A copy's report is one tensor that holds a RowFault. One that is known to be sound has none.
using Report = std::vector<Tensor>;

Queued finished(const kernels::RowFault& fault) {
  if (fault.kind == kernels::RowFault::kNone) return {nullptr, boxed(Report())};
  const Tensor words = at::empty({kFaultWords}, at::kLong);
  std::memcpy(words.mutable_data_ptr(), &fault, sizeof(fault));
  return {nullptr, boxed(Report{words})};
}

bool has_fault(const Report& report) {
  return !report.empty() && *report[0].const_data_ptr<int64_t>() != kernels::RowFault::kNone;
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
    const bool is_direct =
        can_queue_on(tensor_device(), RowMode::kBlocking) && !is_quicker_staged();
    if (!is_direct && dst_.is_cuda()) wait_if_pinned({&src_}, dst_.device());
    Queued done = is_direct           ? run_kernels()
                  : can_stage_range() ? run_with_range_staged()
                                      : run_from_host();
    if (!has_fault(*done.tensors)) bump_version(dst_);
    return done;
  }

  // Queues the copy on `device` if it can, and otherwise waits and copies.
  Queued run_after(const EventPtr& after, c10::Device device, RowMode mode) {
    if (const auto fault = range_fault()) return {after, finished(*fault).tensors};
    if (mode == RowMode::kQueuedWrite && src_.is_cpu() && device.is_cuda()) cut_source_down();
    if (!can_queue_on(device, mode)) {
      if (after) after->synchronize();
      return run_and_wait();
    }
    Launch launch(device);
    if (after) runtime::make_stream_wait(device, *after);
    Report report = queue(launch, mode);
    // The GPU has yet to check the indices, so `dst_` has to count as changed.
    bump_version(dst_);
    return {launch.record(), boxed(std::move(report))};
  }

 private:
  std::optional<kernels::RowFault> range_fault() const {
    const auto fault = targets_.range_fault();
    return fault ? fault : sources_.range_fault();
  }

  int64_t most_pairs() const { return kernels::most_pairs(targets_.outline(), sources_.outline()); }
  bool is_plain_copy() const { return targets_.is_range() && sources_.is_range(); }

  // The side that is on the host, if just one is.
  const Tensor& host_tensor() const { return dst_.is_cpu() ? dst_ : src_; }
  const RowChoice& host_rows() const { return dst_.is_cpu() ? targets_ : sources_; }

  // The rows that a range picks.
  Tensor range_of(const Tensor& t, const RowChoice& range) const {
    const int64_t length = std::min(most_pairs(), t.size(0));
    return length == t.size(0) ? t : t.narrow(0, length > 0 ? range.outline().start : 0, length);
  }

  // Replaces a source on the CPU by just the rows that are copied, so that its snapshot is small.
  void cut_source_down() {
    if (most_pairs() >= src_.size(0)) return;
    const auto rows = sources_.valid_rows(dst_);
    if (!rows) return;
    if (sources_.is_range()) {
      src_ = range_of(src_, sources_);
    } else {
      const Tensor gathered = staging_for(src_, most_pairs());
      move_rows_on_host(stored_bits(gathered), stored_bits(src_), {{}, *rows, most_pairs()});
      src_ = with_signs_of(src_, gathered);
      is_source_a_snapshot_ = true;
    }
    sources_.become_first_rows(src_.size(0));
  }

  bool can_queue_on(c10::Device device, RowMode mode) const {
    // A few rows of a large table are not worth a copy of it all.
    constexpr size_t kMostIdleSnapshotBytes = 32 << 20;
    const bool is_worth_a_snapshot =
        src_.nbytes() <= kMostIdleSnapshotBytes || most_pairs() >= src_.size(0) / 2;
    return runtime::has_kernels(device) && sign_flip(dst_, src_) &&
           (is_plain_copy() || most_pairs() <= kernels::RowCopy::kMaxPairs) &&
           is_reachable(dst_, device) &&
           (mode == RowMode::kQueuedWrite && src_.is_cpu() ? is_worth_a_snapshot
                                                           : is_reachable(src_, device));
  }

  // For a copy that waits anyway, whether the CPU should move the rows of the pinned tensor.
  bool is_quicker_staged() const {
    // Only the kernel applies a lazy sign without a copy of the whole source.
    if ((dst_.is_cuda() && src_.is_cuda()) || !have_same_signs(dst_, src_)) return false;
    const Tensor& host = host_tensor();
    if (is_plain_copy()) return !is_worth_reaching(range_of(host, host_rows()), tensor_device());
    const kernels::Layout<1> row = layout_of(host.sizes(), {&host}, /*skipped_dims=*/1);
    // The CPU checks a few indices of its own sooner than a kernel can be launched to.
    constexpr int64_t kFewBytes = 64 << 10;
    if (targets_.device().is_cpu() && sources_.device().is_cpu() &&
        row.numel() * width_of(host) <= kFewBytes / std::max<int64_t>(most_pairs(), 1)) {
      return true;
    }
    if (host_rows().is_range() && host.is_contiguous()) return false;
    return row.ordered_by(0).run_length(0) * width_of(host) < kShortestLinkRunBytes;
  }

  Report queue(Launch& launch, RowMode mode) {
    if (is_source_a_snapshot_) launch.adopt_snapshot(src_);
    const bool takes_snapshot = mode == RowMode::kQueuedWrite && !is_source_a_snapshot_;
    const Tensor src = takes_snapshot ? launch.snapshot(src_) : src_;
    tally(true);
    if (is_plain_copy()) {
      launch_copy(launch, range_of(dst_, targets_), range_of(src, sources_));
      return {};
    }
    const Tensor fault = pinned_empty({kFaultWords}, at::kLong);
    std::memset(fault.mutable_data_ptr(), 0, sizeof(kernels::RowFault));
    kernels::RowCopy copy = {row_tensors(launch, dst_, src), targets_.on_device(launch),
                             sources_.on_device(launch)};
    copy.tensors.in_background = mode != RowMode::kBlocking;
    copy.scratch = launch.scratch(kernels::RowPlan(copy).bytes);
    copy.fault = launch.write_as<kernels::RowFault>(fault);
    runtime::check(kernels::copy_rows(copy, launch.stream()));
    return {fault};
  }

  Queued run_kernels() {
    Launch launch(tensor_device());
    Report report = queue(launch, RowMode::kBlocking);
    launch.wait();
    return {nullptr, boxed(std::move(report))};
  }

  // Whether the host's side is a range that fits the staging, and the other's indices are on a GPU.
  bool can_stage_range() const {
    const RowChoice& gpu_rows = dst_.is_cpu() ? sources_ : targets_;
    return gpu_rows.device().is_cuda() && host_rows().is_range() && host_rows().known_length() &&
           can_stage_rows(dst_, src_) && have_same_signs(dst_, src_) &&
           most_pairs() <= kernels::RowCopy::kMaxPairs &&
           range_of(host_tensor(), host_rows()).nbytes() <= kRowStagingBytes;
  }

  // The indices stay where they are, which saves the wait for their download.
  Queued run_with_range_staged() const {
    const Tensor range = stored_bits(range_of(host_tensor(), host_rows()));
    const Tensor staged = pinned_empty(range.sizes(), range.scalar_type());
    RowJob job = *this;
    job.dst_ = dst_.is_cpu() ? staged : stored_bits(dst_);
    job.src_ = dst_.is_cpu() ? stored_bits(src_) : staged.copy_(range);
    (dst_.is_cpu() ? job.targets_ : job.sources_).become_first_rows(range.size(0));
    Queued done = job.run_kernels();
    if (dst_.is_cpu() && !has_fault(*done.tensors)) range.copy_(staged);
    return done;
  }

  Queued run_from_host() {
    kernels::RowFault fault;
    const auto pairs = pair_on_host(targets_, sources_, dst_, fault);
    tally(can_stage_rows(dst_, src_));
    if (pairs) copy_host_pairs(stored_bits(dst_), bits_to_store(dst_, src_), *pairs);
    return finished(fault);
  }

  Tensor dst_;
  Tensor src_;
  RowChoice targets_;
  RowChoice sources_;
  bool is_source_a_snapshot_ = false;
};

}  // namespace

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
