// The scratch that libtorch keeps for cuBLAS, for each thread and stream. These functions do
// nothing unless compat::kWorkspacesCanBeFreed.
#pragma once

#include <cuda_runtime_api.h>

namespace tchk::gpu {

// The next call on `stream` makes more.
void free_workspaces(cudaStream_t stream);

// Lets calls on `to` use the memory that `from` has, where they have none yet. A thread's work on
// the two must then never run at the same time. The memory lasts until both have been freed.
void share_workspaces(cudaStream_t from, cudaStream_t to);

}  // namespace tchk::gpu
