// What an op does that a graph cannot, and what to do instead.
#pragma once

#include <optional>
#include <string>

#include "cpp/runtime/observer.h"

namespace tchk {

struct Obstacle {
  // Completes "the op ..".
  const char* reason;
  const char* fix = nullptr;

  // `op` is the outermost op that met it, or empty if there was none.
  std::string explain(std::string_view op) const;
};

// Knows the aten ops that most waits come down to.
std::optional<Obstacle> obstacle_in(const ObservedOp& op);

// The first obstacle that this thread has met since the last was taken. It meets those of our own
// ops always, and aten's while it is observed.
void note_obstacle(const Obstacle& obstacle);
std::optional<Obstacle> take_obstacle();

}  // namespace tchk
