// All that differs among the libtorch versions that we support: 2.4 and later.
#pragma once

#include <ATen/Context.h>

#include <string_view>
#include <utility>

#if __has_include(<torch/headeronly/version.h>)
#include <torch/headeronly/version.h>
#else
#include <torch/csrc/api/include/torch/version.h>
#endif

// 211 for 2.11.
#define TCHK_LIBTORCH (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

#if TCHK_LIBTORCH >= 206
#include <ATen/ops/nonzero_static_cuda_dispatch.h>
#endif

#ifndef TCHK_NO_CUDA
#include <ATen/cuda/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#if TCHK_LIBTORCH >= 205
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>
#endif
#endif

namespace tchk::compat {

// What this libtorch can do. The oldest paths can be forced, to test them on a newer libtorch.

#ifdef TCHK_OLDEST_PATHS
constexpr bool kForcesOldestPaths = true;
#else
constexpr bool kForcesOldestPaths = false;
#endif

constexpr bool has_abilities_of(int version) {
  return !kForcesOldestPaths && TCHK_LIBTORCH >= version;
}

// Before, a graph's arena has never stood in for the cudaMallocAsync backend.
constexpr bool kArenaIsKnown = has_abilities_of(205);
// Before, `nonzero` and all that aten builds on it refuse 2^31 - 1 elements or more.
constexpr bool kHugeTensorsAreKnown = has_abilities_of(206);
constexpr bool kGatherTakesInt32 = has_abilities_of(208);
// Before, the cache of cuBLAS's workspaces is either hidden or has no lock.
constexpr bool kWorkspacesCanBeFreed = has_abilities_of(210);
// aten's ops gained float8 and complex32 one by one, over many releases.
constexpr bool kRareDtypesAreKnown = has_abilities_of(211);
// aten divides by a scalar by multiplying with its reciprocal, which it once took in f32.
constexpr bool kReciprocalIsInF64 = has_abilities_of(211);

// When CUDA rejects a capture, 2.13 stops allocating from its pools but never releases them.
// Earlier versions do neither, and later ones do both.
constexpr bool kRejectedCaptureKeepsEndedPools = TCHK_LIBTORCH == 213;
// Whether the dispatch key `Fake` is free. Later libtorchs take a thread that has it for one that
// runs fake tensors, and their ops then take other paths.
constexpr bool kFakeKeyIsFree = !kForcesOldestPaths && TCHK_LIBTORCH <= 211;
// Whether `CUDAGraph::reset` gives up the pools of a capture that has failed to begin.
constexpr bool kResetEndsPools = TCHK_LIBTORCH >= 215;

// Whether a storage can be given a function to call before its memory is handed out.
#if __has_include(<c10/core/StorageMaterializer.h>)
#define TCHK_STORAGE_HAS_MATERIALIZER 1
#else
#define TCHK_STORAGE_HAS_MATERIALIZER 0
#endif

// The overridden ops whose signatures have changed. A null kernel is one that libtorch lacks.

#if TCHK_LIBTORCH >= 210
using Diagonal = c10::SymInt;
#define TCHK_ATEN_TRIANGLE(op) at::cuda::op##_symint
#else
using Diagonal = int64_t;
#define TCHK_ATEN_TRIANGLE(op) at::cuda::op
#endif

using StaticSize = std::conditional_t<TCHK_LIBTORCH >= 207, c10::SymInt, int64_t>;
#if TCHK_LIBTORCH < 206 || defined(TCHK_OLDEST_PATHS)
#define TCHK_ATEN_NONZERO_STATIC(form) nullptr
#elif TCHK_LIBTORCH < 207
#define TCHK_ATEN_NONZERO_STATIC(form) at::cuda::nonzero_static##form
#else
#define TCHK_ATEN_NONZERO_STATIC(form) at::cuda::nonzero_static_symint##form
#endif

// The same thing under other names.

// C++17 lacks it, and so does libtorch at first.
constexpr bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline int64_t gpu_count() {
  // Before 2.6 the hooks have `deviceCount` too, but it returns 0.
#if TCHK_LIBTORCH >= 206
  return at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
#else
  return at::hasCUDA() ? at::detail::getCUDAHooks().getNumGPUs() : 0;
#endif
}

// Two numbers that change with the precision of f32 matrix products and convolutions on a GPU.
inline std::pair<int64_t, int64_t> float32_precisions() {
  const at::Context& context = at::globalContext();
  // From 2.9, the older getters throw once a program has used the newer setters.
#if TCHK_LIBTORCH >= 210
  const auto of = [&](at::Float32Op op) {
    return static_cast<int64_t>(context.float32Precision(at::Float32Backend::CUDA, op));
  };
  return {of(at::Float32Op::MATMUL), of(at::Float32Op::CONV)};
#elif TCHK_LIBTORCH >= 209
  const auto of = [&](const char* op) { return context.float32Precision("cuda", op) == "tf32"; };
  return {of("matmul"), of("conv")};
#else
  return {context.allowTF32CuBLAS(), context.allowTF32CuDNN()};
#endif
}

#ifndef TCHK_NO_CUDA

// libtorch's name for it, MempoolId_t, has moved between namespaces.
using PoolId = std::pair<unsigned long long, unsigned long long>;
using GpuAllocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

#if TCHK_LIBTORCH >= 207
using StatType = c10::CachingAllocator::StatType;
#elif TCHK_LIBTORCH >= 205
using StatType = c10::CachingDeviceAllocator::StatType;
#else
using StatType = c10::cuda::CUDACachingAllocator::StatType;
#endif

// A base for an allocator of one's own, whose tools do nothing or throw.
#if TCHK_LIBTORCH >= 205
struct AllocatorBase : torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator {
  AllocatorBase() : CUDAPluggableAllocator(nullptr, nullptr) {}
};
#else
// Only the Python module exports the class above.
namespace caching = c10::cuda::CUDACachingAllocator;
struct AllocatorBase : GpuAllocator {
  using Index = c10::DeviceIndex;
  using State = std::shared_ptr<caching::AllocatorState>;
  [[noreturn]] static void lacks() {
    TORCH_CHECK(false, "not available while a graph is captured");
  }

  void copy_data(void*, const void*, size_t) const override { lacks(); }
  void init(int) override {}
  void setMemoryFraction(double, Index) override { lacks(); }
  void emptyCache() override {}
  void* getBaseAllocation(void*, size_t*) override { lacks(); }
  caching::DeviceStats getDeviceStats(Index) override { lacks(); }
  void resetAccumulatedStats(Index) override { lacks(); }
  void resetPeakStats(Index) override { lacks(); }
  caching::SnapshotInfo snapshot() override { lacks(); }
  void beginAllocateToPool(Index, PoolId, std::function<bool(cudaStream_t)>) override { lacks(); }
  void endAllocateToPool(Index, PoolId) override { lacks(); }
  void releasePool(Index, PoolId) override {}
  std::shared_ptr<void> getIpcDevPtr(std::string) override { lacks(); }
  void recordHistory(bool, caching::CreateContextFn, size_t, caching::RecordContext) override {}
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver) override { lacks(); }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override { lacks(); }
  State getCheckpointState(Index, PoolId) override { lacks(); }
  caching::CheckpointDelta setCheckpointPoolState(Index, State) override { lacks(); }
};
#endif

inline void init_cuda() {
#if TCHK_LIBTORCH >= 206
  at::globalContext().lazyInitDevice(at::kCUDA);
#else
  at::globalContext().lazyInitCUDA();
#endif
}

// An entry in the cache of cuBLAS's workspaces.
#if TCHK_LIBTORCH >= 213
using Workspace = std::pair<c10::DataPtr, size_t>;
inline c10::DataPtr& memory_of(Workspace& entry) { return entry.first; }
inline Workspace like(const Workspace& entry, c10::DataPtr memory) {
  return {std::move(memory), entry.second};
}
#else
using Workspace = c10::DataPtr;
inline c10::DataPtr& memory_of(Workspace& entry) { return entry; }
inline Workspace like(const Workspace&, c10::DataPtr memory) { return memory; }
#endif

// The pool's segments, and perhaps those of other pools.
inline auto segments_with(GpuAllocator& allocator, [[maybe_unused]] PoolId pool) {
#if TCHK_LIBTORCH >= 208
  return allocator.snapshot(pool).segments;
#else
  return allocator.snapshot().segments;
#endif
}

#if TCHK_LIBTORCH >= 208
inline at::HostAllocator* pinned_allocator() { return at::getHostAllocator(at::kCUDA); }
inline void empty_pinned_cache() { pinned_allocator()->empty_cache(); }
inline void keep_pinned_for(const c10::DataPtr& memory, c10::cuda::CUDAStream stream) {
  pinned_allocator()->record_event(memory.get(), memory.get_context(), stream);
}
#else
inline c10::Allocator* pinned_allocator() { return at::cuda::getCachingHostAllocator(); }
inline void empty_pinned_cache() { at::cuda::CachingHostAllocator_emptyCache(); }
inline void keep_pinned_for(const c10::DataPtr& memory, c10::cuda::CUDAStream stream) {
  at::cuda::CachingHostAllocator_recordEvent(memory.get(), memory.get_context(), stream);
}
#endif

// Pinned memory has no pools before 2.11. The first throws if no capture allocates from the pool.
#if TCHK_LIBTORCH >= 211
inline void end_pinned_pool(PoolId pool) { pinned_allocator()->end_allocate_to_pool(pool); }
inline void release_pinned_pool(PoolId pool) { pinned_allocator()->release_pool(pool); }
#else
inline void end_pinned_pool(PoolId) {}
inline void release_pinned_pool(PoolId) {}
#endif

#endif

}  // namespace tchk::compat
