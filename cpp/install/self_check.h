// On a GPU or a libtorch that the kernels have not been tested with, each op is tried against aten
// once, on hard values. One that differs is left to aten on that GPU.
#pragma once

#include <c10/util/FunctionRef.h>

#include <set>
#include <string>

#include "cpp/core/outcome.h"

namespace tchk::install {

struct Choice;

// It tries only the entries that have been chosen, so that a kernel which faults can be left out.
class SelfCheck {
 public:
  // Whether an entry of `choice` may serve a call on these operands. The first call for a GPU runs
  // the check, and waits for it. While no wait is allowed, an entry that has not been tried may
  // not.
  static bool allows(const Choice& choice, size_t entry, TensorPtrs operands);
  // Runs it now for the GPUs that the process has used. For any other it would make a CUDA context.
  static void run_for_gpus_in_use(const Choice& choice);
  // On any GPU.
  static bool has_found_difference();

  // The one under way on this thread, or null.
  static SelfCheck* running();
  bool tries(size_t entry) const { return entries_.count(entry) > 0; }
  // Makes a call of such an entry, which answers for the probe unless it declines.
  Outcome<Tensor> attempt(size_t entry, c10::function_ref<Outcome<Tensor>()> ours);

  // For the tests, before any op has been installed.
  static void take_gpus_for_untested();
  // The ops that any check has compared with aten's.
  static std::set<std::string> ops_compared();

 private:
  // Gives each chosen entry that lacks one a verdict, unless the check cannot run now.
  static void judge(const Choice& choice, c10::Device device);
  void run(c10::Device device);

  std::set<size_t> entries_;
  // The ops that have served the present probe, and those that have served a wrong one.
  std::set<std::string> serving_, differing_;
};

}  // namespace tchk::install
