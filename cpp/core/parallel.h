// Loops on libtorch's CPU threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace tchk {

// One of the parts that a job is cut into.
struct Task {
  // Its share of a loop over `length` items.
  int64_t begin(int64_t length) const { return length * number / tasks; }
  int64_t end(int64_t length) const { return length * (number + 1) / tasks; }

  int64_t number;
  int64_t tasks;
};

// How many tasks pay for a job that touches about `bytes` of memory.
int64_t tasks_for(int64_t bytes);
// Returns when all have run.
void run_tasks(int64_t tasks, c10::function_ref<void(Task)> run);

}  // namespace tchk
