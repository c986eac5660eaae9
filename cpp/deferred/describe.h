// The key by which a call finds its signature.
#pragma once

#include "cpp/deferred/key.h"
#include "cpp/runtime/invocation.h"

namespace tchk::deferred {

// Appends all that can change the op's results, but the operands' elements. False if some argument
// defies that, or is an unusual tensor.
bool describe(const Invocation& call, Key& key);

}  // namespace tchk::deferred
