// What an op does that a graph cannot, and what to do instead.
#pragma once

#include <optional>
#include <string>

#include "cpp/runtime/invocation.h"

namespace tchk {

struct Obstacle {
  // Completes "the op ..".
  const char* reason;
  const char* fix = nullptr;

  // `op` is the outermost op that met it, or empty if there was none.
  std::string explain(std::string_view op) const;
};

// Only for the op that a wait comes down to, and not for those that call it.
std::optional<Obstacle> obstacle_in(const Invocation& call);

// The first obstacle that this thread has met since the last was taken. It meets those of our own
// ops always, and aten's while it is observed.
void note_obstacle(const Obstacle& obstacle);
std::optional<Obstacle> take_obstacle();

}  // namespace tchk
