// Why an op could not wait in the queue, or why the queue was flushed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tchk::deferred {

// `FlushReason` in src/fuse/stats.rs describes each.
enum class Reason : uint8_t {
  kEnd,
  kFull,
  kWait,
  kNew,
  kRandom,
  kUnsupported,
  kOwnFunction,
  kStream,
  kSetting,
  kPointer,
  kOtherThread,
};
constexpr size_t kReasons = static_cast<size_t>(Reason::kOtherThread) + 1;

struct Cause {
  Reason reason;
  // The op or function that brought the flush about, if one did. It lives as long as the process.
  std::string_view op = {};
};

}  // namespace tchk::deferred
