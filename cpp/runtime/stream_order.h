// Keeps the work on one object in program order, whichever streams it is queued on.
#pragma once

#include <c10/core/StreamGuard.h>

#include <mutex>

#include "cpp/runtime/stream.h"

namespace tchk {

class StreamOrder {
 public:
  // Comes before work on the device's current stream. If the last work was on another stream, this
  // one waits for that. In a capture, each replay does so.
  static void join(const std::shared_ptr<StreamOrder>& order, c10::Device device);
  // Makes the stream of the last work current. Work that goes there makes no other stream wait.
  c10::OptionalStreamGuard follow();

 private:
  // A graph may be replayed on another thread than the object's.
  std::mutex mutex_;
  std::shared_ptr<Stream> last_;
};

}  // namespace tchk
