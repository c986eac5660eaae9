#include "cpp/runtime/cuda/graph/workspaces.h"

#include <c10/core/Allocator.h>

#include <map>
#include <shared_mutex>

#include "cpp/compat.h"
#include "cpp/runtime/warnings.h"

// libtorch's header for these needs those of cuBLAS, cuSPARSE and cuSOLVER, which a toolkit may
// lack.
namespace at::cuda {

#if !TCHK_ATEN_FREES_WORKSPACES
struct WorkspaceMapWithMutex {
  // By handle and stream.
  std::map<std::tuple<void*, void*>, c10::DataPtr> map;
  std::shared_mutex mutex;
};
WorkspaceMapWithMutex& cublas_handle_stream_to_workspace();
WorkspaceMapWithMutex& cublaslt_handle_stream_to_workspace();

[[maybe_unused]] static void clearCublasWorkspacesForStream(cudaStream_t stream) {
  for (auto* all : {&cublas_handle_stream_to_workspace(), &cublaslt_handle_stream_to_workspace()}) {
    const std::lock_guard lock(all->mutex);
    for (auto at = all->map.begin(); at != all->map.end();) {
      at = std::get<1>(at->first) == stream ? all->map.erase(at) : std::next(at);
    }
  }
}
#else
void clearCublasWorkspacesForStream(cudaStream_t stream);
#endif

}  // namespace at::cuda

void tchk::gpu::free_workspaces([[maybe_unused]] cudaStream_t stream) {
  if constexpr (compat::kWorkspacesCanBeFreed) {
    // The cudaMallocAsync backend warns when a capture frees older memory.
    const SilencedWarnings silenced;
    at::cuda::clearCublasWorkspacesForStream(stream);
  }
}
