#include "cpp/graphed/signature.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "cpp/compat.h"
#include "cpp/core/checks.h"
#include "cpp/install/install.h"
#include "cpp/runtime/autocast.h"

namespace tchk::graphed {

std::vector<int64_t> signature_of(TensorPtrs inputs) {
  std::vector<int64_t> numbers;
  numbers.reserve(16 * (inputs.size() + 1));
  const auto add = [&](auto... values) { (numbers.push_back(static_cast<int64_t>(values)), ...); };

  const at::Context& context = at::globalContext();
  const auto [products, convolutions] = compat::float32_precisions();
  add(c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(), install::is_on(),
      at::autocast::is_autocast_enabled(at::kCUDA), at::autocast::get_autocast_dtype(at::kCUDA),
      context.deterministicAlgorithms(), context.userEnabledCuDNN(), context.benchmarkCuDNN(),
      products, convolutions);
  for (const Tensor* t : inputs) {
    require_strided(*t, "inputs");
    add(t->device().type(), t->device().index(), t->scalar_type(), t->requires_grad(), t->dim());
    for (int64_t d = 0; d < t->dim(); ++d) add(t->sizes()[d], t->strides()[d]);
  }
  return numbers;
}

}  // namespace tchk::graphed
