// Where a thread's ops are deferred, and what has to come before work that the hook does not see.
#pragma once

#include "cpp/deferred/recorder.h"
#include "cpp/deferred/unseen_work.h"
#include "cpp/install/install.h"
#include "cpp/runtime/modes.h"

namespace tchk::deferred {

// Switches RecordFunction's callbacks on or off for this thread, while it lives.
using Callbacks = std::optional<at::RecordFunctionGuard>;

// Surrounds the function of `fuse` or of a `Graphed`. If it is dropped with no `end`, it flushes
// what the function did before it failed, and puts the thread's modes back.
class Scope {
 public:
  // With no cache it takes the thread's. Inside another scope it only joins that.
  explicit Scope(Cache* cache);

  // Throws if any op of the scope has been lost.
  void end();

 private:
  struct Recording {
    explicit Recording(Cache& cache);

    // Autograd's own threads would each need a queue.
    BackwardOnThisThread backward;
    PlainScripts scripts;
    Callbacks callbacks;
    Recorder recorder;
    Recorder::Activation activation{&recorder};
  };

  ModeGuard modes_;
  install::Serving serving_;
  std::optional<Recording> recording_;
};

// Flushes this thread's queue, and has its ops run at once while it lives.
class Pause {
 public:
  // It also flushes the other queues that use `operands`.
  explicit Pause(Cause cause, TensorPtrs operands = {});

 private:
  Callbacks callbacks_;
  std::optional<Recorder::Activation> activation_;
};

// Flushes this thread's queue, if it has one.
void flush(Cause cause);
// The same, and then those of all threads that have ops for `stream`, or for any stream.
void flush_all(Cause cause, std::optional<c10::Stream> stream = std::nullopt);

}  // namespace tchk::deferred
