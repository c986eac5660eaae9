// The errors that this library raises itself.
#pragma once

#include <c10/util/StringUtil.h>

#include <stdexcept>
#include <string>

namespace tchk {

// Leads the message across the bridge, where src/error.rs turns it back into a variant.
enum class Fault : char {
  kInvalidInput = 'I',
  kOutOfMemory = 'M',
  kPinRefused = 'P',
  kNotCapturable = 'C',
  kWouldWait = 'W',
  kCudaUnavailable = 'U',
  kTorch = 'T',
};

struct Failure : std::runtime_error {
  Failure(Fault fault, const std::string& message) : std::runtime_error(message), fault(fault) {}
  Fault fault;
};

template <class... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
  throw Failure(fault, c10::str(parts...));
}

template <class... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  fail(Fault::kInvalidInput, parts...);
}

}  // namespace tchk
