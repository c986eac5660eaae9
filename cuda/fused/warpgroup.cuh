// Hopper's matmul instruction, with which four warps multiply 64 rows by 64 columns of a tile. It
// has the bits of `Sums` with steps of 16, at twice the speed.
#pragma once

#include "cuda/fused/matmul.cuh"

namespace tchk::fused {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpgroups = true;
#else
constexpr bool kHasWarpgroups = false;
#endif

#define TCHK_SUMS_OF(f)                                                                \
  "+f"(f.each[0]), "+f"(f.each[1]), "+f"(f.each[2]), "+f"(f.each[3]), "+f"(f.each[4]), \
      "+f"(f.each[5]), "+f"(f.each[6]), "+f"(f.each[7])
#define TCHK_ALL_SUMS \
  TCHK_SUMS_OF(sums[0]), TCHK_SUMS_OF(sums[1]), TCHK_SUMS_OF(sums[2]), TCHK_SUMS_OF(sums[3])

#define TCHK_DEFINE_START_FOR(T, type)                                                             \
  template <bool IsTransposed>                                                                     \
  __device__ void start_products(Sums<T, kSide>* sums, Fragment left, uint64_t right) {            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                       \
                 " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "   \
                 "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "    \
                 "{%32, %33, %34, %35}, %36, 1, 1, 1, %37;"                                        \
                 : TCHK_ALL_SUMS                                                                   \
                 : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), \
                   "l"(right), "n"(IsTransposed ? 0 : 1));                                         \
  }

TCHK_DEFINE_START_FOR(F16, "f16")
TCHK_DEFINE_START_FOR(Bf16, "bf16")

// A warp adds `Count` steps to its row of four fragments. The right factor starts at a tile's `row`
// and `column`. If it `IsTransposed`, the steps go along the tile's rows.
template <int Count, bool IsTransposed, class T, int Width>
__device__ __forceinline__ void add_in_warpgroup(Sums<T, kSide>* sums, const Fragment* left,
                                                 Tile<Width> tile, int row, int column) {
  // PTX's matrix descriptor: swizzled in 128 bytes, with this many vectors from 8 rows to the next.
  constexpr uint64_t kApart = Tile<Width>::kPitch,
                     kLayout = 1ull << 62 | kApart << 32 | kApart << 16;
  const uint32_t first = shared_address(tile.from(row).at(0, column)) / 16;
  asm volatile("wgmma.fence.sync.aligned;" : TCHK_ALL_SUMS::"memory");
  TCHK_EACH_LANE(Count) {
    const int skipped = (IsTransposed ? tile.at(0, k * kSide) : tile.at(k * kSide, 0)) - tile.first;
    start_products<IsTransposed>(sums, left[k], kLayout | (first + skipped / kInVector));
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : TCHK_ALL_SUMS::"memory");
}

}  // namespace tchk::fused
