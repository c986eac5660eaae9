// Functions named try_* are shared by the free functions and the dispatcher overrides. One runs
// our kernel, or declines with nothing changed and leaves the call, errors included, to aten.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

bool try_fill_(const Tensor& t, const at::Scalar& value);

}  // namespace tchk
