#pragma once

#include <cuda_runtime_api.h>

namespace tchk::gpu {

// Frees the scratch that libtorch keeps for cuBLAS's calls on `stream`. The next call makes more.
// It does nothing unless compat::kWorkspacesCanBeFreed.
void free_workspaces(cudaStream_t stream);

}  // namespace tchk::gpu
