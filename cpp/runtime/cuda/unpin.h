// Frees memory that we pinned in place, without making anyone wait for the GPU.
//
// Any stream may still be using that memory. And cudaHostUnregister waits for all running work,
// during which no thread can launch any. So memory is unpinned only while the GPUs are idle. If
// they are busy it is retired, and a background thread looks out for the next idle moment.
// Where the driver cannot tell, it stays retired until a call that may wait frees it.
#pragma once

#include <c10/util/UniqueVoidPtr.h>

namespace tchk::gpu {

// The context of a storage that we pinned in place.
struct Registration {
  void* host;
  void* mapped;
  size_t bytes;
  // Frees the memory. Null if it is only borrowed.
  std::unique_ptr<void, c10::DeleterFnPtr> owner;
  bool is_always_retired = false;
};

// The deleter of such a storage. It waits only for borrowed memory, which its lender may free as
// soon as this returns.
void release_registration(void* registration);

size_t retired_bytes();
// Waits for the GPUs, and frees all that is retired. Call it through `outside_capture`.
void wait_and_free_retired();

}  // namespace tchk::gpu
