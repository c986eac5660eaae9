// Whether recording pays. Catching an op costs a tenth of launching it, and gains nothing while no
// op comes back with the same shapes, as in a server that pads no request.
#pragma once

#include "cpp/deferred/limits.h"

namespace tchk::deferred {

class Payoff {
 public:
  // While it is, most calls are not recorded, and the others only look their ops up.
  bool is_low() const { return share_ < limits::kMinShareOfRepeats; }
  bool records_next_call() { return !is_low() || ++calls_ % limits::kCallsPerProbe == 0; }

  // `repeats` of a call's `ops` had come in an earlier round.
  void note_call(size_t repeats, size_t ops) {
    if (ops > 0) share_ += (static_cast<double>(repeats) / ops - share_) / limits::kCallsInAverage;
  }

 private:
  double share_ = 1;
  uint64_t calls_ = 0;
};

}  // namespace tchk::deferred
