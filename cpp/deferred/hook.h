// The kernel that catches a thread's ops, below autograd and autocast and above the backends.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace tchk::deferred {

// It lies there in every libtorch from 2.4 on, and only Python has a use for it.
constexpr auto kHookKey = c10::DispatchKey::Fake;
constexpr c10::DispatchKeySet kKeysBelowHook(c10::DispatchKeySet::FULL_AFTER, kHookKey);

// Makes sure that every op has the hook. It catches nothing until a thread switches the key on.
void register_hook();

}  // namespace tchk::deferred
