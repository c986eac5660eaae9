#include "cpp/core/parallel.h"

#include "cuda/core/tuning.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

namespace tchk {

int64_t tasks_for(int64_t bytes) {
  return std::clamp<int64_t>(bytes / tuning::kMinTaskBytes, 1, at::get_num_threads());
}

void run_tasks(int64_t tasks, c10::function_ref<void(Task)> run) {
  if (tasks <= 1) return run({0, 1});
  // at::parallel_for is a template that runs on one thread unless its caller is built with OpenMP.
  // An iterator's loop is compiled into libtorch.
  const at::Tensor numbers = at::arange(tasks, at::kLong);
  const auto run_some = [&](char** data, const int64_t*, int64_t length) {
    const auto* first = reinterpret_cast<const int64_t*>(data[0]);
    for (int64_t i = 0; i < length; ++i) run({first[i], tasks});
  };
  at::TensorIteratorConfig().add_const_input(numbers).build().for_each(run_some, /*grain_size=*/1);
}

}  // namespace tchk
