// CUDA graphs of this library's own launches, as opposed to a user's code. They are interfaces so
// that a build with no CUDA can name them.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>

namespace tchk {

class Replay {
 public:
  virtual ~Replay() = default;
  // On its pool's stream.
  virtual void launch() const = 0;
  // Whether its pool has since outgrown the memory that it uses. It works still, but holds that.
  virtual bool is_outgrown() const = 0;
};

// The memory of graphs that run on one stream, and so never at the same time. It is one block, as
// large as the largest graph needs, and each graph overwrites what the last one left there.
class ReplayPool {
 public:
  virtual ~ReplayPool() = default;

  // Records the GPU work of `launch` and runs none of it. `launch` may be called again, and
  // the graph is that of the last call. What it allocates lies in the pool, and it has to free all
  // of that. It must draw no random numbers.
  //
  // It never waits for another capture: the result is null if this is a bad moment. It throws if a
  // graph cannot hold the work.
  //
  // Before the pool grows, `drop_outgrown` is to drop the replays that hold its old memory.
  virtual std::unique_ptr<Replay> capture(c10::function_ref<void()> launch,
                                          c10::function_ref<void()> drop_outgrown) = 0;
};

namespace runtime {

// Null unless this build has kernels for the stream's device.
std::unique_ptr<ReplayPool> new_replay_pool(c10::Stream stream);

}  // namespace runtime
}  // namespace tchk
