#include "cpp/ops/transfer/masked_copy.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/where.h>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/select/engine.h"
#include "cpp/ops/transfer/host_tensor.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cuda/transfer/tuning.h"

namespace tchk {
namespace {

void check_masked_copy(const MaskedCopy& copy, const char* dst_name) {
  const auto& [dst, mask, src] = copy;
  require_copyable(dst, dst_name, src, "src");
  require_mask(mask, "mask");
  require_data(mask, "mask");
  require_expands_to(mask, "mask", dst, dst_name);
  require_expands_to(src, "src", dst, dst_name);
  require_apart(dst, dst_name, mask, "mask");
}

// The GPU that runs the kernel, or the CPU if no operand is on one.
c10::Device device_of(const MaskedCopy& copy) {
  const auto& [dst, mask, src] = copy;
  return dst.is_cuda() ? dst.device() : src.is_cuda() ? src.device() : mask.device();
}

// The kernel visits the elements in the address order of one tensor. Read in that order, an input
// on the host may cross PCIe in small requests or many times over, and is then better uploaded.
struct Uploads {
  explicit Uploads(const MaskedCopy& copy) {
    enum Operand { kDst, kMask, kSrc };
    if (copy.dst.numel() <= tuning::kMaxElementsNotUploaded ||
        (copy.mask.is_cuda() && copy.src.is_cuda()))
      return;
    src = copy.src.is_cpu() && unexpanded(copy.src).numel() < copy.dst.numel();
    const bool src_leads = copy.dst.is_cuda() && copy.src.is_cpu() && !src;
    const auto layout = layout_of(copy.dst.sizes(), {&copy.dst, &copy.mask, &copy.src})
                            .ordered_by(src_leads ? kSrc : kDst);
    // With both tensors on the GPU, a kernel may go down the columns of any other layout.
    const bool keeps_order = layout.ndim() == 1 || src_leads || copy.dst.is_cpu();
    const auto streams = [&](Operand input) { return keeps_order && layout.is_consecutive(input); };
    src |= copy.src.is_cpu() && !src_leads && !streams(kSrc);
    mask = copy.mask.is_cpu() && !streams(kMask);
  }

  bool mask = false;
  bool src = false;
};

// A copy on the GPU of the distinct elements of `t`, with the same lazy signs.
Tensor upload(Launch& launch, const Tensor& t) {
  const Tensor distinct = unexpanded(t);
  const auto strides = at::infer_dense_strides(distinct.sizes(), distinct.strides());
  const Tensor uploaded =
      with_signs_of(t, launch.empty(distinct.sizes(), strides, t.scalar_type()));
  launch_copy(launch, uploaded, distinct);
  return uploaded;
}

void copy_with_aten(const MaskedCopy& copy) {
  for_each_part(copy, [](const MaskedCopy& part) {
    Tensor target = stored_bits(part.dst);
    const Tensor source = bits_to_store(part.dst, part.src);
    at::where_out(target, part.mask.to(target.device()), source.to(target.device()), target);
  });
}

void copy_and_wait(const MaskedCopy& copy) {
  const c10::Device device = device_of(copy);
  const std::array operands = {&copy.dst, &copy.mask, &copy.src};
  const auto all = [&](const auto& test) {
    return std::all_of(operands.begin(), operands.end(), test);
  };
  const bool crosses = !all([&](const Tensor* t) { return t->device() == device; });
  if (crosses) runtime::announce_wait();
  if (device.is_cpu()) runtime::refuse_in_capture("touches host memory");

  if (!counted(covers_device(device))) return copy_with_aten(copy);
  if (copy.dst.numel() == 0) return;
  if (!sign_flip(copy.dst, copy.src) ||
      !all([&](const Tensor* t) { return is_worth_reaching(*t, device); })) {
    if (!crosses) runtime::announce_wait();
    return stage_masked_copy(copy, device);
  }
  Launch launch(device);
  launch_masked_copy(launch, copy);
  if (crosses) launch.wait();
}

}  // namespace

bool fits_staging(const Tensor& t) { return unexpanded(t).nbytes() <= kOperandStagingBytes; }

void for_each_part(const MaskedCopy& copy, const std::function<void(const MaskedCopy&)>& visit) {
  const at::IntArrayRef sizes = copy.dst.sizes();
  const auto expanded = [&](const Tensor& t) { return t.sizes() == sizes ? t : t.expand(sizes); };
  for_each_slab({copy.dst, expanded(copy.mask), expanded(copy.src)}, /*first_dim=*/0,
                kOperandStagingBytes / width_of(copy.dst),
                [&](const std::vector<Tensor>& part) { visit({part[0], part[1], part[2]}); });
}

void launch_masked_copy(Launch& launch, const MaskedCopy& copy) {
  const Uploads uploads(copy);
  const auto update = [&](const MaskedCopy& part) {
    const Tensor mask = uploads.mask ? upload(launch, part.mask) : part.mask;
    const Tensor src = uploads.src ? upload(launch, part.src) : part.src;
    launch_update(launch, part.dst, mask, src);
  };
  if ((uploads.mask && !fits_staging(copy.mask)) || (uploads.src && !fits_staging(copy.src))) {
    return for_each_part(copy, update);
  }
  update(copy);
}

void run_masked_copy(const MaskedCopy& copy) {
  check_masked_copy(copy, "dst");
  copy_and_wait(copy);
  bump_version(copy.dst);
}

EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after) {
  prepare_to_queue(host);
  const MaskedCopy copy = {host, mask, src};
  check_masked_copy(copy, "self");

  const c10::Device device = queue_device(device_of(copy), after);
  EventPtr done;
  if (runtime::has_kernels(device) && is_reachable(host, device) && sign_flip(host, src) &&
      (src.is_cpu() || is_reachable(src, device))) {
    Launch launch(device);
    const Tensor mask_now = launch.snapshot(unexpanded(mask));
    const Tensor src_now = launch.snapshot(unexpanded(src));
    if (after) runtime::make_stream_wait(device, *after);
    launch_masked_copy(launch, {host, mask_now, src_now});
    done = launch.record();
    count_as_served();
  } else {
    if (after) after->synchronize();
    copy_and_wait(copy);
  }
  bump_version(host);
  return done;
}

}  // namespace tchk
