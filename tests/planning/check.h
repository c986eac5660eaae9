// What the planning tests share. Each .cpp file beside this is a program that checks planning in
// the headers of cuda/ against brute force. None needs a GPU, nvcc or libtorch.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>

#include "cuda/core/layout.h"

#define CHECK(condition)                                                \
  if (!(condition)) {                                                   \
    std::printf("%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
    std::exit(1);                                                       \
  }

inline std::mt19937_64 generator(1);
inline int64_t below(int64_t limit) { return static_cast<int64_t>(generator() % limit); }
inline const void* address(int64_t at) { return reinterpret_cast<const void*>(at); }

template <int N>
int64_t offset_by_division(const tchk::kernels::Layout<N>& layout, int64_t position,
                           int operand = 0) {
  int64_t offset = 0;
  for (int d = 0; d < layout.ndim(); position /= layout[d++].size) {
    offset += position % layout[d].size * layout[d].strides[operand];
  }
  return offset;
}

inline void run(const char* name, std::initializer_list<void (*)()> tests) {
  for (const auto test : tests) test();
  std::printf("planning, %s: %zu passed, 0 failed\n", name, tests.size());
}
