#include "cpp/ops/transfer/whole.h"

#include <ATen/ops/empty_like.h>

#include <forward_list>

#include "cpp/core/checks.h"
#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cpp/ops/select/engine.h"
#include "cuda/transfer/download.h"

namespace tchk {
namespace {

// Queues the copies of those among `ts` that are on the launch's device.
void queue_downloads(Launch& launch, TensorPtrs ts, std::vector<Tensor>& results) {
  c10::SmallVector<kernels::Download, 16> arrays;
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
      kernels::download(arrays.data(), static_cast<int>(arrays.size()), launch.stream()));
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
  if (t.is_cuda() && device.is_cpu()) {
    invalid("`device` must be a GPU when `t` is on one, but is the CPU: to_host downloads");
  }
  if (t.is_cpu()) runtime::refuse_in_capture("touches host memory");
  // aten keeps a cached pinned block until the upload ends, and records both copies for autograd.
  const bool uploads = t.is_cpu() && device.is_cuda();
  const Tensor source = uploads ? pinned_empty_like(t).copy_(t) : t;
  return source.to(device, t.scalar_type(), /*non_blocking=*/true, /*copy=*/true);
}

}  // namespace tchk
