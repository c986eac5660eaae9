// The kernel that catches a thread's ops, below autograd and autocast and above the backends.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "cpp/compat.h"

namespace tchk::deferred {

// Both lie there, and only Python has a use for them. The first takes one kernel for all ops.
constexpr auto kHookKey = compat::kFakeKeyIsFree ? c10::DispatchKey::Fake
                                                 : c10::DispatchKey::FuncTorchDynamicLayerBackMode;
constexpr c10::DispatchKeySet kKeysBelowHook(c10::DispatchKeySet::FULL_AFTER, kHookKey);

// Makes sure that every op has the hook. It catches nothing until a thread switches the key on.
void register_hook();

}  // namespace tchk::deferred
