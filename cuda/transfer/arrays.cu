#include "cuda/transfer/arrays.h"

#include <algorithm>

#include "cuda/core/launch.cuh"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kArrayThreads;

struct Batch {
  static constexpr int kCapacity = 24;
  ArrayCopy arrays[kCapacity];
};

__global__ void __launch_bounds__(kThreads) copy_batch(const __grid_constant__ Batch batch) {
  const ArrayCopy& array = batch.arrays[blockIdx.y];
  const int64_t items =
      array.count ? max(int64_t{0}, min(*array.count, array.length)) : array.length;
  const int64_t bytes = items * array.width;
  const int access = widest_access(address_of(array.source) | address_of(array.target));
  const auto copy = [&](auto bits, int64_t first, int64_t end) {
    using T = decltype(bits);
    for (int64_t i = first + blockIdx.x * kThreads + threadIdx.x; i < end;
         i += gridDim.x * kThreads) {
      static_cast<T*>(array.target)[i] = static_cast<const T*>(array.source)[i];
    }
  };
  with_bits(access, [&](auto bits) { copy(bits, 0, bytes / sizeof(bits)); });
  copy(uint8_t{}, bytes & -access, bytes);
}

}  // namespace

Status copy_arrays(const ArrayCopy* arrays, int length, Stream stream) {
  Batch batch = {};
  unsigned batched = 0;
  int64_t longest = 0;
  const auto flush = [&] {
    const unsigned blocks = std::min<unsigned>(blocks_for(longest, kThreads * kVectorBytes),
                                               tuning::kMaxBlocksPerArray);
    copy_batch<<<dim3(blocks, batched), kThreads, 0, stream>>>(batch);
    batched = 0, longest = 0;
    return launched();
  };
  for (const ArrayCopy* array = arrays; array != arrays + length; ++array) {
    const int64_t bytes = array->length * array->width;
    Status status;
    if (bytes == 0) continue;
    if ((length == 1 || bytes >= tuning::kCopyEngineBytes) && array->count == nullptr) {
      status = {cudaMemcpyAsync(array->target, array->source, bytes, cudaMemcpyDefault, stream)};
    } else {
      batch.arrays[batched++] = *array;
      longest = std::max(longest, bytes);
      if (batched == Batch::kCapacity) status = flush();
    }
    if (!status.ok()) return status;
  }
  return batched > 0 ? flush() : Status{};
}

}  // namespace tchk::kernels
