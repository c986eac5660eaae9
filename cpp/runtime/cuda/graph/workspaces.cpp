#include "cpp/runtime/cuda/graph/workspaces.h"

#include <c10/core/Allocator.h>

#include <map>
#include <shared_mutex>

#include "cpp/compat.h"
#include "cpp/runtime/warnings.h"

// libtorch's header for these needs those of cuBLAS, cuSPARSE and cuSOLVER, which a toolkit may
// lack.
namespace at::cuda {

struct WorkspaceMapWithMutex {
  // By handle and stream.
  std::map<std::tuple<void*, void*>, tchk::compat::Workspace> map;
  std::shared_mutex mutex;
};
WorkspaceMapWithMutex& cublas_handle_stream_to_workspace();
WorkspaceMapWithMutex& cublaslt_handle_stream_to_workspace();

}  // namespace at::cuda

namespace tchk::gpu {
namespace {

template <class Change>
void change_caches([[maybe_unused]] const Change& change) {
  if constexpr (compat::kWorkspacesCanBeFreed) {
    for (auto* cache : {&at::cuda::cublas_handle_stream_to_workspace(),
                        &at::cuda::cublaslt_handle_stream_to_workspace()}) {
      const std::lock_guard lock(cache->mutex);
      change(cache->map);
    }
  }
}

using SharedMemory = std::shared_ptr<c10::DataPtr>;

void release_share(void* share) { delete static_cast<SharedMemory*>(share); }

c10::DataPtr share_in(const SharedMemory& memory) {
  return {memory->get(), new SharedMemory(memory), release_share, memory->device()};
}

// A second owner of what `owner` points to.
[[maybe_unused]] c10::DataPtr share(c10::DataPtr& owner) {
  if (owner.get_deleter() != release_share) {
    owner = share_in(std::make_shared<c10::DataPtr>(std::move(owner)));
  }
  return share_in(*static_cast<SharedMemory*>(owner.get_context()));
}

}  // namespace

void free_workspaces(cudaStream_t stream) {
  // The cudaMallocAsync backend warns when a capture frees older memory.
  const SilencedWarnings silenced;
  change_caches([&](auto& cache) {
    for (auto at = cache.begin(); at != cache.end();) {
      at = std::get<1>(at->first) == stream ? cache.erase(at) : std::next(at);
    }
  });
}

void share_workspaces(cudaStream_t from, cudaStream_t to) {
  change_caches([&](auto& cache) {
    for (auto& [key, entry] : cache) {
      const auto [handle, stream] = key;
      if (stream != from) continue;
      cache.try_emplace({handle, to}, compat::like(entry, share(compat::memory_of(entry))));
    }
  });
}

}  // namespace tchk::gpu
