// The instructions that a matmul needs, from Ampere on. A warp works on fragments of 16 by 16
// elements. PTX's description of `mma.m16n8k16` says which thread holds which.
#pragma once

#include "cuda/fused/element.cuh"

namespace tchk::fused {

// The block's dynamic shared memory.
__device__ inline char* shared_memory() {
  extern __shared__ __align__(1024) uint4 all[];
  return reinterpret_cast<char*>(all);
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Starts to copy a vector to shared memory, or zeros if it does not exist.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

// Makes a group of the copies that the thread has started since the last one.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For all but the thread's `Latest` groups.
template <int Latest>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Latest) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // The instruction of warpgroup.cuh would not see them otherwise.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Four squares of 8 by 8 elements, of which a thread holds two neighbours each.
struct Fragment {
  uint32_t pairs[4];
};

// Each eight threads give the rows of one square, in shared memory.
template <bool Transposes>
__device__ Fragment load_squares(const void* row) {
  Fragment loaded;
  auto& [a, b, c, d] = loaded.pairs;
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(shared_address(row))
                 : "memory");
  }
  return loaded;
}

// From Hopper on.
__device__ inline void store_squares(void* row, Fragment squares) {
  const auto [a, b, c, d] = squares.pairs;
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

// `add_products` adds 8 or 16 products to each of 16 by 8 sums. The bits depend on which products
// are added at once. `rounded` packs two sums.
#define TCHK_DEFINE_FOR(T, type)                                                              \
  __device__ inline void add_products(T, float* sums, uint32_t a0, uint32_t a1, uint32_t b) { \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type                                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                            \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
        : "r"(a0), "r"(a1), "r"(b));                                                          \
  }                                                                                           \
  __device__ inline void add_products(T, float* sums, const uint32_t* a, const uint32_t* b) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                  \
  }                                                                                           \
  __device__ inline uint32_t rounded(T, float first, float second) {                          \
    uint32_t pair;                                                                            \
    asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));          \
    return pair;                                                                              \
  }

TCHK_DEFINE_FOR(F16, "f16")
TCHK_DEFINE_FOR(Bf16, "bf16")

}  // namespace tchk::fused
