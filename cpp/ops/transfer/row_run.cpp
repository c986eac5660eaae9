#include "cpp/ops/transfer/row_run.h"

#include <cstring>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/index/row_move.h"
#include "cpp/ops/select/engine.h"
#include "cpp/ops/transfer/row_batches.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/memory.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cuda/transfer/route.h"
#include "cuda/transfer/tuning.h"

namespace tchk {
namespace {

using kernels::RowJob;
using kernels::RowPlan;

bool takes_snapshot(const RowCall& call, c10::Device device) {
  return call.mode == RowMode::kQueuedWrite && call.src.is_cpu() && device.is_cuda();
}

bool can_kernels_copy(const RowCall& call, c10::Device device) {
  const Tensor& host = call.mode == RowMode::kQueuedRead ? call.src : call.dst;
  const auto is_in_reach = [&](const Tensor& t) {
    return (t.is_cpu() && t.numel() == 0) || is_reachable(t, device);
  };
  const auto can_follow = [&](const Tensor* t) { return is_in_reach(*t) && sign_flip(host, *t); };
  // A few rows of a large table are not worth a copy of it all.
  const bool is_worth_a_snapshot = call.src.nbytes() <= tuning::kMaxIdleSnapshotBytes ||
                                   call.max_pairs() >= call.src.size(0) / 2;
  return runtime::has_kernels(device) &&
         (call.is_of_ranges() || call.max_pairs() <= kernels::RowCopy::kMaxPairs) &&
         sign_flip(call.dst, call.src) && is_in_reach(call.dst) &&
         (takes_snapshot(call, device) ? is_worth_a_snapshot : is_in_reach(call.src)) &&
         std::all_of(call.later.begin(), call.later.end(), can_follow);
}

// More than the program had allocated when staging last found no room, or 0 if it always has.
// libtorch waits for the GPU and empties its cache before it fails, so staging stays under this.
std::atomic<uint64_t>& ceiling_of(c10::Device device) {
  static std::atomic<uint64_t> by_device[std::numeric_limits<c10::DeviceIndex>::max() + 1];
  return by_device[device.index()];
}

int64_t room_for_staging(c10::Device device) {
  const uint64_t ceiling = ceiling_of(device);
  const bool has_room =
      ceiling == 0 || runtime::allocated_bytes(device) + tuning::kMaxGpuStagingBytes < ceiling;
  return has_room ? tuning::kMaxGpuStagingBytes : 0;
}

kernels::RowStack stack_of(Launch& launch, const RowCall& call) {
  const bool writes_host = call.dst.is_cpu();
  const int host = writes_host ? kernels::RowTensors::kTarget : kernels::RowTensors::kSource;
  kernels::RowStack stack;
  stack.reserve(call.stack_size());
  for (size_t i = 0; i < call.stack_size(); ++i) {
    // The first part of the host stands for all, which saves a microsecond for each.
    const Tensor& dst = i > 0 && !writes_host ? *call.later[i - 1] : call.dst;
    const Tensor& src = i > 0 && writes_host ? *call.later[i - 1] : call.src;
    kernels::RowTensors& tensors = stack.emplace_back(row_tensors(launch, dst, src));
    tensors.move_to(host, tensors.row_address(host, 0) + i * call.host_stride * tensors.width);
    tensors.in_background = call.mode != RowMode::kBlocking;
    tensors.has_consecutive_host_rows =
        call.later.empty() && (writes_host ? call.targets : call.sources).is_range();
  }
  return stack;
}

RowJob job_of(Launch& launch, RowCall& call) {
  if (call.is_source_a_snapshot) {
    launch.adopt_snapshot(call.src);
  } else if (takes_snapshot(call, launch.device())) {
    call.src = launch.snapshot(call.src);
  }
  RowJob job = {stack_of(launch, call),
                call.max_pairs(),
                call.targets.readable(),
                call.sources.readable(),
                /*is_within_host=*/call.dst.is_cpu() && call.src.is_cpu(),
                /*is_on_default_stream=*/launch.stream() == nullptr,
                room_for_staging(launch.device())};
  if (call.is_of_ranges()) job.narrow_to_ranges();
  return job;
}

Report copy_by_cpu(RowCall& call) {
  if (call.dst.is_cuda()) wait_if_pinned({&call.src}, call.dst.device());
  kernels::RowFault fault;
  const auto pairs = pair_on_host(call.targets, call.sources, call.dst, fault);
  static_cast<void>(counted(covers_staging(call.dst, call.src)));
  for (size_t i = 0; pairs && i < call.stack_size(); ++i) {
    const auto [dst, src] = call.pair(i);
    copy_host_pairs(stored_bits(dst), bits_to_store(dst, src), *pairs);
  }
  return report_of(fault);
}

// False, with nothing queued, if there is no room for its staging.
bool copy_by_dma(Launch& launch, const kernels::DmaPlan& plan) {
  void *staging = nullptr, *list = nullptr;
  try {
    if (plan.staged_rows() > 0) staging = launch.scratch(plan.staging_bytes());
    if (staging && !plan.are_gpu_rows_consecutive()) {
      list = launch.scratch(plan.count() * sizeof(int64_t));
    }
  } catch (const c10::OutOfMemoryError&) {
    ceiling_of(launch.device()) = runtime::allocated_bytes(launch.device()) + 1;
    return false;
  }
  if (list) {
    const Tensor rows = pinned_empty({plan.count()}, at::kLong);
    int64_t* numbers = rows.mutable_data_ptr<int64_t>();
    for (int64_t at = 0; at < plan.count(); ++at) numbers[at] = plan.gpu_row(at);
    launch.adopt_snapshot(rows);
    runtime::check(kernels::copy_bytes(list, launch.read(rows), rows.nbytes(), launch.stream()));
  }
  runtime::check(
      kernels::copy_rows_by_dma(plan, staging, static_cast<const int64_t*>(list), launch.stream()));
  return true;
}

void copy_ranges(Launch& launch, const RowCall& call, const RowJob& job) {
  if (job.is_whole()) {
    return launch_copy(launch, call.range_of(call.dst, call.targets),
                       call.range_of(call.src, call.sources));
  }
  kernels::TrustedPairs pairs;
  pairs.length = job.pairs;
  runtime::check(kernels::move_rows(job.stack, pairs, launch.stream()));
}

Report copy_by_kernels(Launch& launch, RowCall& call, kernels::RowStack stack) {
  const Tensor fault = pinned_empty({kFaultWords}, at::kLong);
  std::memset(fault.mutable_data_ptr(), 0, sizeof(kernels::RowFault));
  kernels::RowCopy copy = {std::move(stack), call.targets.on_device(launch),
                           call.sources.on_device(launch)};
  copy.scratch = launch.scratch(kernels::PairPasses(copy).bytes);
  copy.fault = launch.write_as<kernels::RowFault>(fault);
  runtime::check(kernels::copy_rows(copy, launch.stream()));
  return {fault};
}

// `launch` is null if the job has no stack.
Pending run(const RowPlan& plan, RowJob& job, RowCall& call, Launch* launch,
            const EventPtr& after) {
  if (plan.route == RowPlan::kCpu) {
    if (launch) launch->forget_host_memory();
    if (after) after->synchronize();
    if (call.mode != RowMode::kBlocking && call.any_device().is_cuda()) runtime::announce_wait();
    return {nullptr, copy_by_cpu(call)};
  }
  if (after) runtime::make_stream_wait(launch->device(), *after);
  Report report;
  if (plan.route == RowPlan::kRanges) {
    copy_ranges(*launch, call, job);
  } else if (plan.route == RowPlan::kRowKernels) {
    report = copy_by_kernels(*launch, call, std::move(job.stack));
  } else if (!copy_by_dma(*launch, *plan.dma)) {
    // Rows are often moved out because the GPU is full.
    job.staging_bytes = 0;
    return run(kernels::plan(job), job, call, launch, after);
  }
  count_as_served();
  if (call.mode != RowMode::kBlocking) return {launch->record(), std::move(report)};
  launch->wait();
  return {nullptr, std::move(report)};
}

}  // namespace

Pending run_row_call(RowCall& call, c10::Device device, const EventPtr& after) {
  if (call.mode == RowMode::kBlocking && call.any_device().is_cuda()) runtime::announce_wait();
  if (const auto fault = call.range_fault()) return {after, report_of(*fault)};
  if (takes_snapshot(call, device)) call.cut_source_down();

  std::optional<Launch> launch;
  RowJob job = can_kernels_copy(call, device) ? job_of(launch.emplace(device), call) : RowJob();
  Pending done = run(kernels::plan(job), job, call, launch ? &*launch : nullptr, after);
  // If the GPU has yet to check the indices, the targets have to count as changed.
  if (done.event || !has_fault(done.tensors)) call.bump_versions();
  return done;
}

}  // namespace tchk
