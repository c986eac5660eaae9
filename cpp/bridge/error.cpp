#include "cpp/bridge/error.h"

#include <c10/util/Exception.h>

#include <new>

#include "cpp/runtime/error.h"

namespace tchk::bridge {

std::string encode_current_exception() {
  const auto encode = [](Fault fault, const std::string& message) {
    return static_cast<char>(fault) + message;
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return encode(failure.fault, failure.what());
  } catch (const c10::OutOfMemoryError& error) {
    return encode(Fault::kOutOfMemory, error.what_without_backtrace());
  } catch (const c10::Error& error) {
    // libtorch's CPU and pinned allocators have no exception type of their own.
    const std::string message = error.what_without_backtrace();
    const bool out_of_memory = message.find("can't allocate memory") != std::string::npos ||
                               message.find("CUDA error: out of memory") != std::string::npos;
    return encode(out_of_memory ? Fault::kOutOfMemory : Fault::kTorch, message);
  } catch (const std::bad_alloc&) {
    return encode(Fault::kOutOfMemory, "out of host memory");
  } catch (const std::exception& error) {
    return encode(Fault::kTorch, error.what());
  } catch (...) {
    return encode(Fault::kTorch, "unknown C++ exception");
  }
}

}  // namespace tchk::bridge
