// On a GPU or a libtorch that the kernels have not been tested with, each op is tried against aten
// once, on hard values. One that differs is left to aten on that GPU.
#pragma once

#include <c10/util/FunctionRef.h>

#include <set>
#include <string>

#include "cpp/core/outcome.h"

namespace tchk::install {

class SelfCheck {
 public:
  // Whether a row of the override table may serve a call on these operands. The first call for a
  // GPU runs the check, and waits for it. While no wait is allowed, no row may.
  static bool allows(size_t row, TensorPtrs operands);
  // Runs it now for the GPUs that the process has used. For any other it would make a CUDA context.
  static void run_for_gpus_in_use();

  // The one under way on this thread, or null.
  static SelfCheck* running();
  // `compare` is as `compare_trials`, for a call that the check has made.
  void note(size_t row, c10::function_ref<Outcome<bool>()> compare);

  // For the tests, before any op has been installed.
  static void take_gpus_for_untested();
  // The ops that any check has compared with aten's.
  static std::set<std::string> ops_compared();

 private:
  struct Verdicts;

  // Null if the check cannot run now.
  static const Verdicts* verdicts_for(c10::Device device);
  void run(c10::Device device);

  std::set<std::string> compared_, differing_;
};

}  // namespace tchk::install
