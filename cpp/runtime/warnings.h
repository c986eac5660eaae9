#pragma once

#include <c10/util/Exception.h>

namespace tchk {

// Drops libtorch's warnings on this thread while it lives.
class SilencedWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace tchk
