// Carries a row copy out, by the route that cuda/transfer/route.h chooses.
#pragma once

#include "cpp/ops/transfer/row_call.h"

namespace tchk {

// It starts once `after` is done. Unless it is blocking, it is queued on `device` if it can be. The
// result holds a Report.
Pending run_row_call(RowCall& call, c10::Device device, const EventPtr& after);

}  // namespace tchk
