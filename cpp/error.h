// The errors that this library raises itself, and how every error crosses into Rust.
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

// The exception being handled, as its Fault followed by its message.
std::string encode_current_exception();

}  // namespace tchk

namespace rust::behavior {

// cxx wraps each bridge call in this.
template <class Try, class Fail>
static void trycatch(Try&& call, Fail&& fail) noexcept try {
  call();
} catch (...) {
  fail(tchk::encode_current_exception());
}

}  // namespace rust::behavior
