#pragma once

#include <ATen/record_function.h>

#include "cpp/core/call.h"
#include "cpp/deferred/hook.h"
#include "cpp/runtime/warnings.h"

namespace tchk::deferred {

// While it lives, this thread's ops go straight to aten's kernels.
struct PlainOps {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::default_included_set,
      (c10::default_excluded_set | c10::autograd_dispatch_keyset).add(kHookKey)};
  Nesting nested{true};
  SilencedWarnings silenced;
  at::DisableRecordFunctionGuard unobserved;
};

}  // namespace tchk::deferred
