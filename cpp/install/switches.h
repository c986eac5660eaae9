// Which entries of the override table are in use.
#pragma once

#include <atomic>

#include "cpp/install/table.h"

namespace tchk::install {

struct Choice {
  std::atomic<bool> fuses = false, verifies = false;
  std::array<std::atomic<bool>, kEntryCount> is_chosen = {};
};

// The dispatcher reads its table without a lock, so that is written once and these do the rest.
struct Switches {
  // Null if this thread's calls all go to aten.
  const Choice* choice() const {
    return is_on ? &installed : Serving::is_on() ? &by_default : nullptr;
  }

  std::atomic<bool> is_on = false;
  Choice installed, by_default;
};
inline Switches switches;

}  // namespace tchk::install
