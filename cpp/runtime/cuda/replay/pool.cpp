#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <mutex>
#include <unordered_map>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/exit.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/graph/workspaces.h"
#include "cpp/runtime/cuda/leases.h"
#include "cpp/runtime/cuda/replay/placement.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/replay.h"

namespace tchk::gpu {
namespace {

using c10::cuda::CUDAStream;
using Captured = std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

// Runs `destroy` when that can spoil no capture, and not at all once the process is exiting.
template <class T, class Destroy>
std::shared_ptr<T> with_cleanup(T* object, Destroy destroy) {
  register_exit_handler();
  return {object, [destroy](T* dead) { outside_capture([=] { destroy(dead); }); }};
}

// The stream on which graphs are captured that will run on `stream`, which may be the default one
// or shared. cuBLAS has a workspace for each stream, so only graphs that take turns may share one.
std::shared_ptr<LeasedStream> capture_stream_for(CUDAStream stream) {
  static std::mutex mutex;
  // Never destroyed: other threads can capture while the process exits.
  static auto* all = new std::unordered_map<CUDAStream, std::weak_ptr<LeasedStream>>;
  const std::lock_guard lock(mutex);
  std::weak_ptr<LeasedStream>& known = (*all)[stream];
  if (auto live = known.lock()) return live;
  auto made = with_cleanup(new LeasedStream(lease_private_stream(stream.device_index())),
                           [](LeasedStream* leased) {
                             free_workspaces(leased->stream);
                             delete leased;
                           });
  // A workspace that cannot be freed must not pass to another stream's graphs.
  if (!compat::kWorkspacesCanBeFreed) static_cast<void>(new std::shared_ptr(made));
  known = made;
  return made;
}

// Relaxed, so that libtorch's allocator may ask CUDA for memory meanwhile.
Captured capture_on(CUDAStream stream, c10::function_ref<void()> launch) {
  const c10::cuda::CUDAStreamGuard guard(stream);
  C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  cudaGraph_t graph = nullptr;
  try {
    launch();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    // A library may leave its error behind, for the next launch to report.
    cudaGetLastError();
    throw;
  }
  C10_CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
  return {graph, cudaGraphDestroy};
}

// A copy from the host would read memory that is long gone.
bool stays_on_gpu(cudaGraphNode_t node) {
  cudaGraphNodeType type;
  C10_CUDA_CHECK(cudaGraphNodeGetType(node, &type));
  if (type != cudaGraphNodeTypeMemcpy) {
    return type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemset ||
           type == cudaGraphNodeTypeEmpty;
  }
  cudaMemcpy3DParms copy;
  C10_CUDA_CHECK(cudaGraphMemcpyNodeGetParams(node, &copy));
  const auto is_on_gpu = [](const void* address) {
    cudaPointerAttributes attributes;
    C10_CUDA_CHECK(cudaPointerGetAttributes(&attributes, address));
    return attributes.type == cudaMemoryTypeDevice;
  };
  return is_on_gpu(copy.srcPtr.ptr) && is_on_gpu(copy.dstPtr.ptr);
}

std::shared_ptr<CUgraphExec_st> instantiate(cudaGraph_t graph) {
  size_t count = 0;
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) C10_CUDA_CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  TORCH_CHECK(std::all_of(nodes.begin(), nodes.end(), stays_on_gpu), "an op involves the host");
  cudaGraphExec_t ready = nullptr;
  C10_CUDA_CHECK(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  // CUDA puts this off until the graph's launches have ended.
  return with_cleanup(ready, [](cudaGraphExec_t dead) {
    const auto apart = runtime::apart_from_profiler();
    if (cudaGraphExecDestroy(dead) != cudaSuccess) cudaGetLastError();
  });
}

// It belongs to the stream that uses it, so it can be freed under a replay like any tensor.
struct Block {
  c10::Storage memory;
  std::shared_ptr<LeasedStream> capture_stream;
  bool is_outgrown = false;
};

class CudaReplay final : public Replay {
 public:
  CudaReplay(CUDAStream stream, std::shared_ptr<Block> block, cudaGraph_t graph)
      : stream_(stream), block_(std::move(block)), graph_(instantiate(graph)) {}

  void launch() const override {
    const auto apart = runtime::apart_from_profiler();
    C10_CUDA_CHECK(cudaGraphLaunch(graph_.get(), stream_));
  }

  bool is_outgrown() const override { return block_->is_outgrown; }

 private:
  CUDAStream stream_;
  std::shared_ptr<Block> block_;
  std::shared_ptr<CUgraphExec_st> graph_;
};

class CudaReplayPool final : public ReplayPool {
 public:
  explicit CudaReplayPool(CUDAStream stream)
      : stream_(stream), capture_stream_(capture_stream_for(stream)) {}

  std::unique_ptr<Replay> capture(c10::function_ref<void()> launch,
                                  c10::function_ref<void()> drop_outgrown) override {
    size_t bytes = kMinBytes;
    // One try may find that a library starts up, and one that the block is too small.
    for (int tries = 0; tries < 3; ++tries) {
      // Ahead of the others, so that the old block is freed before a larger one is made.
      if (tries > 0) drop_outgrown();
      const CaptureLock lock(std::try_to_lock);
      if (!lock) return nullptr;
      if (auto replay = try_to_capture(launch, bytes)) return replay;
    }
    TORCH_CHECK(false, "the ops keep memory, or need ever more");
  }

 private:
  static constexpr size_t kMinBytes = 2 << 20;

  // Null if the work does not fit in the block. It then says how many `bytes` the next should have.
  std::unique_ptr<Replay> try_to_capture(c10::function_ref<void()> launch, size_t& bytes) {
    const auto apart = runtime::apart_from_profiler();
    const auto block = block_of(bytes);
    const CUDAStream capture_stream = capture_stream_->stream;
    if (compat::kWorkspacesCanBeFreed) {
      share_workspaces(stream_, capture_stream);
    } else {
      // cuBLAS makes a workspace for that stream and keeps it, so that must not be in the block.
      const Placement elsewhere(stream_, c10::Storage());
      capture_on(capture_stream, launch);
    }

    const Placement placement(stream_, block->memory);
    const Captured graph = capture_on(capture_stream, launch);
    if (placement.is_memory_in_use()) {
      // Whoever has kept a part of the block may use it at any time.
      static_cast<void>(new c10::Storage(block->memory));
      block->is_outgrown = true;
      TORCH_CHECK(false, "an op keeps memory");
    }
    if (!placement.layout().is_empty()) return nullptr;
    const size_t needed = placement.layout().peak();
    if (needed <= block->memory.nbytes()) {
      return std::make_unique<CudaReplay>(stream_, block, graph.get());
    }
    block->is_outgrown = true;
    // Growing costs all graphs a new capture, so it leaves some room.
    bytes = needed + needed / 8;
    return nullptr;
  }

  // The present one, or else a new one of `bytes`.
  std::shared_ptr<Block> block_of(size_t bytes) {
    if (const auto present = block_.lock(); present && !present->is_outgrown) return present;
    const c10::Storage memory(c10::Storage::use_byte_size_t(), bytes, &backend_allocator());
    const auto made =
        with_cleanup(new Block{memory, capture_stream_}, [](const Block* dead) { delete dead; });
    block_ = made;
    return made;
  }

  CUDAStream stream_;
  std::shared_ptr<LeasedStream> capture_stream_;
  // Its graphs own it.
  std::weak_ptr<Block> block_;
};

}  // namespace
}  // namespace tchk::gpu

std::unique_ptr<tchk::ReplayPool> tchk::runtime::new_replay_pool(c10::Stream stream) {
  // Its first call loads a kernel, which is best kept out of a capture.
  if (!has_kernels(stream.device())) return nullptr;
  return std::make_unique<gpu::CudaReplayPool>(c10::cuda::CUDAStream(stream));
}
