// Keeps threads that defer nothing from overtaking the ops that another has put off.
#pragma once

#include <memory>

#include "cpp/runtime/invocation.h"

namespace tchk::deferred {

class Queue;

// While the result lives, each op of each thread first flushes the queues that it depends on, and
// fails on a lost tensor. That costs every op some time, so it is not left on.
//
// A thread with the hook does the same there, by `settle`, and needs no watching.
std::shared_ptr<void> watch_other_threads();

// Leaves this thread's ops unwatched while it lives.
class Unwatched {
 public:
  explicit Unwatched(bool is_unwatched = true);
  ~Unwatched();
  Unwatched(const Unwatched&) = delete;
  Unwatched& operator=(const Unwatched&) = delete;

 private:
  bool was_unwatched_;
};

// Flushes each queue but `own` that has to come before a use of `t`. Throws if `t` is lost.
void settle(const Tensor& t, bool is_written, const Queue* own);
// The same for all that an op is given.
void settle(const Invocation& call, const Queue* own);

// Comes before a wait for the device's current stream, which proves that other threads' earlier ops
// on it are done too. Only work on a second stream could tell, so until `note_second_stream` this
// spares threads that share the default one.
void settle_stream(c10::Device device, const Queue* own = nullptr);
void note_second_stream();

}  // namespace tchk::deferred
