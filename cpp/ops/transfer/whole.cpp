#include "cpp/ops/transfer/whole.h"

#include <ATen/ops/empty_like.h>

#include <forward_list>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/select/engine.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"
#include "cuda/transfer/arrays.h"
#include "cuda/transfer/tuning.h"

namespace tchk {
namespace {

// Queues the copies of those among `ts` that are on the launch's device.
void queue_downloads(Launch& launch, TensorPtrs ts, std::vector<Tensor>& results) {
  c10::SmallVector<kernels::ArrayCopy, 16> arrays;
  for (size_t i = 0; i < ts.size(); ++i) {
    const Tensor& t = *ts[i];
    if (results[i].defined() || t.device() != launch.device()) continue;
    const Tensor& host = results[i] = pinned_empty_like(t);
    if (t.is_non_overlapping_and_dense() && !t.is_conj() && !t.is_neg()) {
      arrays.push_back({launch.read(t), launch.write(host), t.numel(), width_of(t), nullptr});
    } else {
      launch_copy(launch, host, sign_flip(host, t) ? t : t.detach().resolve_neg());
    }
  }
  runtime::check(
      kernels::copy_arrays(arrays.data(), static_cast<int>(arrays.size()), launch.stream()));
}

void require_no_download(const Tensor& t, const std::string& name, c10::Device device) {
  if (t.is_cuda() && device.is_cpu()) {
    invalid("`device` must be a GPU when `", name,
            "` is on one, but is the CPU: to_host downloads");
  }
}

// Whether `t` is a block of host bytes that is too short for a transfer of its own.
bool can_share_upload(const Tensor& t) {
  return t.is_cpu() && t.numel() > 0 && t.nbytes() < tuning::kCopyEngineBytes &&
         t.is_non_overlapping_and_dense() && can_skip_dispatcher({&t});
}

// Packs those among `ts` that can share an upload, and has a kernel deal them out on the GPU.
void upload_together(TensorPtrs ts, c10::Device device, std::vector<Tensor>& results) {
  const auto room_for = [](const Tensor* t) {
    return can_share_upload(*t) ? kernels::round_up(t->nbytes(), kernels::kVectorBytes) : 0;
  };
  int64_t bytes = 0;
  for (const Tensor* t : ts) bytes += room_for(t);
  if (bytes == 0) return;

  Launch launch(device);
  const Tensor packed = pinned_empty({bytes}, at::kByte);
  auto* on_host = static_cast<char*>(packed.mutable_data_ptr());
  auto* on_gpu = static_cast<char*>(launch.scratch(bytes));
  std::vector<kernels::ArrayCopy> arrays;
  for (size_t i = 0, offset = 0; i < ts.size(); offset += room_for(ts[i++])) {
    const Tensor& t = *ts[i];
    if (!can_share_upload(t)) continue;
    std::memcpy(on_host + offset, t.const_data_ptr(), t.nbytes());
    results[i] = launch.empty(t.sizes(), t.strides(), t.scalar_type());
    arrays.push_back({on_gpu + offset, launch.write(results[i]), t.numel(), width_of(t), nullptr});
  }
  launch.adopt_snapshot(packed);
  runtime::check(kernels::copy_bytes(on_gpu, launch.read(packed), bytes, launch.stream()));
  runtime::check(
      kernels::copy_arrays(arrays.data(), static_cast<int>(arrays.size()), launch.stream()));
  launch.record();
}

}  // namespace

Pending download_all(TensorPtrs ts, const char* name) {
  for (const Tensor* t : ts) require_data(*t, name);
  runtime::refuse_in_capture("touches host memory");
  std::vector<Tensor> results(ts.size());
  Decline reason = Decline::kDevice;
  for (size_t i = 0; i < ts.size(); ++i) {
    const Outcome<> covered = share_gpu({ts[i]});
    if (covered) continue;
    reason = covered.reason();
    results[i] = at::empty_like(*ts[i], at::kCPU).copy_(ts[i]->detach());
  }

  // One launch for each GPU. The last waits for the others, so that one event covers them all.
  // They stay open until then, so that an error leaves no copy running.
  std::forward_list<Launch> launches;
  EventPtr done;
  for (size_t i = 0; i < ts.size(); ++i) {
    if (results[i].defined()) continue;
    Launch& launch = launches.emplace_front(ts[i]->device());
    queue_downloads(launch, ts, results);
    if (done) runtime::make_stream_wait(launch.device(), *done);
    done = runtime::record(launch.device());
  }
  for (Launch& launch : launches) launch.forget_host_memory();
  Call::count(done ? std::nullopt : std::optional(reason));
  return {std::move(done), std::move(results)};
}

Tensor copy_to_device(const Tensor& t, c10::Device device) {
  require_no_download(t, "t", device);
  if (t.is_cpu()) runtime::refuse_in_capture("touches host memory");
  // aten keeps a cached pinned block until the upload ends, and records both copies for autograd.
  const bool uploads = t.is_cpu() && device.is_cuda();
  const Tensor source = uploads ? pinned_empty_like(t).copy_(t) : t;
  return source.to(device, t.scalar_type(), /*non_blocking=*/true, /*copy=*/true);
}

std::vector<Tensor> copy_all_to_device(TensorPtrs ts, c10::Device device) {
  for (size_t i = 0; i < ts.size(); ++i) {
    const std::string name = element_name("ts", i);
    require_data(*ts[i], name.c_str());
    require_no_download(*ts[i], name, device);
    if (ts[i]->is_cpu()) runtime::refuse_in_capture("touches host memory");
  }
  std::vector<Tensor> results(ts.size());
  if (counted(covers_device(device))) upload_together(ts, device, results);
  for (size_t i = 0; i < ts.size(); ++i) {
    if (!results[i].defined()) results[i] = copy_to_device(*ts[i], device);
  }
  return results;
}

}  // namespace tchk
