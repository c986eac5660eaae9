// How every error crosses into Rust.
#pragma once

#include <string>

namespace tchk::bridge {

// The exception being handled, as its Fault followed by its message.
std::string encode_current_exception();

}  // namespace tchk::bridge

namespace rust::behavior {

// cxx wraps each bridge call in this.
template <class Try, class Fail>
static void trycatch(Try&& call, Fail&& fail) noexcept try {
  call();
} catch (...) {
  fail(tchk::bridge::encode_current_exception().c_str());
}

}  // namespace rust::behavior
