// dst = where(mask, src, dst), with each of the three on any device.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/where.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/host_tensor.h"
#include "cpp/select.h"
#include "cpp/views.h"

namespace tchk {
namespace {

// For each of three operands at most, and a power of two as libtorch's pinned blocks are.
constexpr int64_t kOperandStagingBytes = 16 << 20;

struct MaskedCopy {
  const Tensor& dst;
  const Tensor& mask;
  const Tensor& src;

  void check(const char* dst_name) const {
    require_copyable(dst, dst_name, src, "src");
    require_mask(mask, "mask");
    require_data(mask, "mask");
    require_expands_to(mask, "mask", dst, dst_name);
    require_expands_to(src, "src", dst, dst_name);
    require_apart(dst, dst_name, mask, "mask");
  }

  // The GPU that runs the kernel, or the CPU if no operand is on one.
  c10::Device device() const {
    return dst.is_cuda() ? dst.device() : src.is_cuda() ? src.device() : mask.device();
  }

  // Visits (dst, mask, src) as bits of one shape, in parts that fit the staging buffers.
  void for_each_part(const std::function<void(const std::vector<Tensor>&)>& visit) const {
    const auto as_bits = [&](const std::vector<Tensor>& part) {
      visit({stored_bits(part[0]), part[1], bits_to_store(part[0], part[2])});
    };
    for_each_slab({dst.detach(), mask.expand(dst.sizes()), src.detach().expand(dst.sizes())},
                  /*first_dim=*/0, kOperandStagingBytes / width_of(dst), as_bits);
  }
};

// Stands in for the parts of an operand that the kernel cannot reach.
class OperandStage {
 public:
  OperandStage(const Tensor& operand, int64_t most_elements, bool is_needed) {
    if (is_needed) buffer_ = pinned_empty({most_elements * width_of(operand)}, at::kByte);
  }

  Tensor load(const Tensor& part) const {
    if (!buffer_.defined()) return part;
    const Tensor distinct = unexpanded(part);
    const auto strides = at::infer_dense_strides(distinct.sizes(), distinct.strides());
    return buffer_.view(part.scalar_type()).as_strided(distinct.sizes(), strides).copy_(distinct);
  }

 private:
  Tensor buffer_;
};

void copy_through_staging(const MaskedCopy& copy, c10::Device device) {
  const int64_t most = std::min(copy.dst.numel(), kOperandStagingBytes / width_of(copy.dst));
  // A host source whose lazy signs differ is read from new, pageable copies.
  const bool is_copied = copy.src.is_cpu() && (copy.src.is_conj() != copy.dst.is_conj() ||
                                               copy.src.is_neg() != copy.dst.is_neg());
  const OperandStage dst(copy.dst, most, !is_reachable(copy.dst, device));
  const OperandStage mask(copy.mask, most, !is_reachable(copy.mask, device));
  const OperandStage src(copy.src, most, is_copied || !is_reachable(copy.src, device));
  Launch launch(device);
  copy.for_each_part([&](const std::vector<Tensor>& part) {
    const Tensor target = dst.load(part[0]);
    launch_update(launch, target, mask.load(part[1]), src.load(part[2]));
    launch.wait();
    if (!target.is_same(part[0])) part[0].copy_(target);
  });
}

void copy_with_aten(const MaskedCopy& copy) {
  copy.for_each_part([](const std::vector<Tensor>& part) {
    Tensor target = part[0];
    at::where_out(target, part[1].to(target.device()), part[2].to(target.device()), target);
  });
}

void copy_and_wait(const MaskedCopy& copy) {
  const c10::Device device = copy.device();
  const std::array operands = {&copy.dst, &copy.mask, &copy.src};
  const auto all = [&](const auto& test) {
    return std::all_of(operands.begin(), operands.end(), test);
  };
  const bool crosses = !all([&](const Tensor* t) { return t->device() == device; });
  if (crosses) runtime::announce_wait();
  if (device.is_cpu()) runtime::refuse_in_capture("touches host memory");

  if (!tally(runtime::has_kernels(device))) return copy_with_aten(copy);
  if (copy.dst.numel() == 0) return;
  if (!sign_flip(copy.dst, copy.src) ||
      !all([&](const Tensor* t) { return is_reachable(*t, device); })) {
    if (!crosses) runtime::announce_wait();
    return copy_through_staging(copy, device);
  }
  Launch launch(device);
  launch_update(launch, copy.dst, copy.mask, copy.src);
  if (crosses) launch.wait();
}

}  // namespace

void masked_copy_(const Tensor& dst, const Tensor& mask, const Tensor& src) {
  const OpScope op("masked_copy_", {&dst, &mask, &src});
  const MaskedCopy copy = {dst, mask, src};
  copy.check("dst");
  copy_and_wait(copy);
  bump_version(dst);
}

EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after) {
  const OpScope op("HostTensor::masked_copy_", {&mask, &src});
  prepare_to_queue(host);
  const MaskedCopy copy = {host, mask, src};
  copy.check("self");

  const c10::Device device = queue_device(copy.device(), after);
  EventPtr done;
  if (runtime::has_kernels(device) && is_reachable(host, device) && sign_flip(host, src) &&
      (src.is_cpu() || is_reachable(src, device))) {
    Launch launch(device);
    const Tensor mask_now = launch.snapshot(unexpanded(mask));
    const Tensor src_now = launch.snapshot(unexpanded(src));
    if (after) runtime::make_stream_wait(device, *after);
    launch_update(launch, host, mask_now, src_now);
    done = launch.record();
    tally(true);
  } else {
    if (after) after->synchronize();
    copy_and_wait(copy);
  }
  bump_version(host);
  return done;
}

}  // namespace tchk
