// Brings a table of variables to the GPU. The copy engine could do it, but only after any upload
// that another stream has under way.
#include "cuda/core/launch.cuh"
#include "cuda/optim/optim.h"

namespace tchk::kernels {
namespace {

using Word = uint64_t;
constexpr int kEntryWords = sizeof(Variable) / sizeof(Word);

struct Entries {
  Word words[kVariablesInLaunch * kEntryWords];
};

__device__ __forceinline__ void copy_word(Word* target, const Word* source, uint32_t words) {
  const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < words) target[at] = source[at];
}

__global__ void write_entries(Word* table, uint32_t words,
                              const __grid_constant__ Entries entries) {
  copy_word(table, entries.words, words);
}

__global__ void fetch_entries(Word* table, uint32_t words, const Word* entries) {
  copy_word(table, entries, words);
}

}  // namespace

Status write_table(Variable* table, const Variable* entries, size_t count, Stream stream) {
  for (size_t first = 0; first < count; first += kVariablesInLaunch) {
    const uint32_t words = std::min(count - first, kVariablesInLaunch) * kEntryWords;
    Entries batch;
    memcpy(batch.words, entries + first, words * sizeof(Word));
    write_entries<<<blocks_for(words, kWarpSize), kWarpSize, 0, stream>>>(
        reinterpret_cast<Word*>(table + first), words, batch);
  }
  return launched();
}

Status fetch_table(Variable* table, const Variable* entries, size_t count, Stream stream) {
  const uint32_t words = count * kEntryWords;
  fetch_entries<<<blocks_for(words, kWarpSize), kWarpSize, 0, stream>>>(
      reinterpret_cast<Word*>(table), words, reinterpret_cast<const Word*>(entries));
  return launched();
}

}  // namespace tchk::kernels
