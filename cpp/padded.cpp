#include "cpp/padded.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/launch.h"
#include "cuda/transfer.h"

namespace tchk {
namespace {

kernels::Download download_of_count(Launch& launch, const Tensor& count, const Tensor& host) {
  return {launch.read(count), launch.write(host), 1, width_of(count), nullptr};
}

}  // namespace

BoxedTensors pad_rows(const Tensor& rows, const Tensor& padding) {
  const int64_t kept = std::min(rows.size(0), padding.size(0));
  padding.narrow(0, 0, kept).copy_(rows.narrow(0, 0, kept));
  return boxed({padding, at::scalar_tensor(rows.size(0), rows.options().dtype(at::kLong))});
}

void require_padded(const Tensor& values, const Tensor& count) {
  require_data(values, "values");
  require_data(count, "count");
  const bool has_columns =
      (values.dim() == 1 || values.dim() == 2) && (values.size(0) <= 1 || values.stride(0) == 1);
  if (!has_columns || values.is_conj() || values.is_neg() || count.dim() != 0 ||
      count.scalar_type() != at::kLong || count.device() != values.device()) {
    invalid("a Padded must keep the layout it was made with, but an alias has changed it");
  }
}

int64_t read_count(const Tensor& values, const Tensor& count) {
  const OpScope op("Padded::trim", {&count});
  require_padded(values, count);
  if (count.is_cuda()) runtime::announce_wait();
  if (!share_gpu({&count})) return count.item<int64_t>();
  const Tensor host = pinned_empty({}, at::kLong);
  Launch launch(count.device());
  const kernels::Download word = download_of_count(launch, count, host);
  runtime::check(kernels::download(&word, 1, launch.stream()));
  launch.wait();
  return *host.const_data_ptr<int64_t>();
}

Queued padded_to_host(const Tensor& values, const Tensor& count) {
  const OpScope op("Padded::to_host", {&values, &count});
  require_padded(values, count);
  runtime::refuse_in_capture("touches host memory");
  if (!tally(share_gpu({&values, &count}))) {
    const auto copy = [](const Tensor& t) {
      return t.detach().to(at::kCPU, t.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    };
    return {nullptr, boxed({copy(values), copy(count)})};
  }

  const int width = width_of(values);
  const int64_t capacity = values.size(0);
  const int64_t columns = values.dim() == 2 ? values.size(1) : 1;
  // Each column starts on a line of its own.
  const int64_t pitch = kernels::round_up(capacity, kernels::kLineBytes / width);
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
      kernels::download(arrays.data(), static_cast<int>(arrays.size()), launch.stream()));
  const Tensor rows = values.dim() == 2 ? host_values.as_strided(values.sizes(), {1, pitch})
                                        : host_values.narrow(0, 0, capacity);
  return {launch.record(), boxed({rows, host_count})};
}

}  // namespace tchk
