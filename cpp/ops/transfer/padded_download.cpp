#include "cpp/ops/transfer/padded_download.h"

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cuda/transfer/arrays.h"

namespace tchk {
namespace {

kernels::ArrayCopy download_of_count(Launch& launch, const Tensor& count, const Tensor& host) {
  return {launch.read(count), launch.write(host), 1, width_of(count), nullptr};
}

}  // namespace

int64_t read_count(const Tensor& count) {
  if (count.is_cuda()) runtime::announce_wait();
  if (!share_gpu({&count})) return count.item<int64_t>();
  const Tensor host = pinned_empty({}, at::kLong);
  Launch launch(count.device());
  const kernels::ArrayCopy word = download_of_count(launch, count, host);
  runtime::check(kernels::copy_arrays(&word, 1, launch.stream()));
  launch.wait();
  return *host.const_data_ptr<int64_t>();
}

Pending download_padded(const Tensor& values, const Tensor& count) {
  runtime::refuse_in_capture("touches host memory");
  if (!counted(share_gpu({&values, &count}))) {
    const auto copy = [](const Tensor& t) {
      return t.detach().to(at::kCPU, t.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    };
    return {nullptr, {copy(values), copy(count)}};
  }

  const int width = width_of(values);
  const int64_t capacity = values.size(0);
  const int64_t columns = values.dim() == 2 ? values.size(1) : 1;
  // Each column starts on a GPU line of its own.
  const int64_t pitch = kernels::round_up(capacity, kernels::kGpuLineBytes / width);
  const Tensor host_values = pinned_empty({columns * pitch}, values.scalar_type());
  const Tensor host_count = pinned_empty({}, at::kLong);

  Launch launch(values.device());
  const auto* used = static_cast<const int64_t*>(launch.read(count));
  const auto* source = static_cast<const char*>(launch.read(values));
  auto* target = launch.write_as<char>(host_values);
  std::vector arrays = {download_of_count(launch, count, host_count)};
  for (int64_t column = 0; column < columns; ++column) {
    arrays.push_back({source + column * values.strides().back() * width,
                      target + column * pitch * width, capacity, width, used});
  }
  runtime::check(
      kernels::copy_arrays(arrays.data(), static_cast<int>(arrays.size()), launch.stream()));
  const Tensor rows = values.dim() == 2 ? host_values.as_strided(values.sizes(), {1, pitch})
                                        : host_values.narrow(0, 0, capacity);
  return {launch.record(), {rows, host_count}};
}

}  // namespace tchk
