// What a pass over a row keeps of its terms. src/fusion/reductions.rs names them.
//
// A reducer starts empty, `add`s its nth term, `merge`s a later one into itself, and in the end
// gives one or two totals. Each step that could be contracted is spelled out as aten's is compiled.
#pragma once

#include "cuda/fused/element.cuh"

namespace tchk::fused {

struct Total {
  // Of up to two elements.
  uint32_t bits[2];
  // Whether the second is a flag that few rows raise. The others get code of their own.
  bool has_flag = false;
};

__device__ inline Total total_of(float first, float second = 0) {
  return {{F32Codec::encode(first), F32Codec::encode(second)}};
}

// `1 / x` for an x from 1 to 2^31, which spares the division its checks.
__device__ inline float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  float rough;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(x));
  return fmaf(rough, fmaf(-x, rough, 1), rough);
#else
  return 1 / x;
#endif
}

template <class T>
struct Sum {
  __device__ void add(T term, int) { sum = __fadd_rn(sum, term); }
  __device__ void merge(Sum later) { sum += later.sum; }
  __device__ Total total(float) const { return total_of(sum); }

  float sum = 0;
};

// The sum of terms from 0 to 1, and a flag if any is near underflow but not zero.
template <class T>
struct SumOfShares {
  __device__ void add(T term, int) { merge({term, term.bits() - 1}); }
  __device__ void merge(SumOfShares later) {
    sum = __fadd_rn(sum, later.sum);
    least = later.least < least ? later.least : least;
  }
  __device__ Total total(float) const {
    return {{F32Codec::encode(sum), F32Codec::encode(least < F32Codec::encode(0x1p-100f))}, true};
  }

  float sum = 0;
  // A term's bits less one, by which a zero counts as the largest.
  uint32_t least = ~0u;
};

// A term for that. No reducer contracts it, and nor can an op contract a share.
__device__ inline F32 exponential(float x) { return {expf(x)}; }

// `term / sum` for those. A row shares one reciprocal, and its zeros do not take the division's
// slow path.
__device__ inline F32 share(float term, float sum, float has_tiny_term) {
  if (has_tiny_term) return {term / sum};
  const float each = reciprocal(sum), rough = __fmul_rn(term, each);
  return {fmaf(fmaf(-rough, sum, term), each, rough)};
}

template <class T>
struct MeanSquare {
  __device__ void add(T term, int) { sum = fmaf(term, term, sum); }
  __device__ void merge(MeanSquare later) { sum += later.sum; }
  __device__ Total total(float length) const { return total_of(sum / length); }

  float sum = 0;
};

// The largest term that is a number. The order changes at most the sign of a zero.
template <class T>
struct Top {
  __device__ void add(T term, int) { top = fmaxf(top, term); }
  __device__ void merge(Top later) { top = fmaxf(top, later.top); }
  __device__ Total total(float) const { return total_of(top); }

  float top = F32Codec::decode(0xff800000);
};

// It keeps the bits of the first NaN, or else of the last term that no other one beats.
template <class T, bool IsLargest>
struct alignas(4) Extreme {
  __device__ void add(T term, int) {
    if (!(best != best || (IsLargest ? best > term : best < term))) best = term;
  }
  __device__ void merge(Extreme later) { add(later.best, 0); }
  __device__ Total total(float) const { return {{best.bits()}}; }

  T best = T::of(F32Codec::decode(IsLargest ? 0xff800000 : 0x7f800000));
};

template <class T>
using Largest = Extreme<T, true>;
template <class T>
using Smallest = Extreme<T, false>;

// What is left of a reducer that aten passes between the threads of a warp.
template <class Reducer>
__device__ Reducer after_shuffle(Reducer same) {
  return same;
}

// A bf16 goes as an f32, and rounding it again changes a NaN's bits.
template <bool IsLargest>
__device__ Extreme<Bf16, IsLargest> after_shuffle(Extreme<Bf16, IsLargest> sent) {
  return {Bf16::of(sent.best.value)};
}

// The mean and the variance by Welford's method, in the form that multiplies by reciprocals.
template <class T>
struct QuickMoments {
  __device__ void add(T term, int nth) {
    const float gap = term - mean;
    count = nth;
    mean = fmaf(gap, 1 / count, mean);
    squares = fmaf(gap, term - mean, squares);
  }
  // Even an empty one can change the bits.
  __device__ void merge(QuickMoments later) {
    const float gap = mean - later.mean, each = reciprocal(fmaxf(count + later.count, 1));
    const float own_share = count * each;
    mean = fmaf(later.mean, later.count * each, __fmul_rn(own_share, mean));
    squares = fmaf(own_share, gap * gap * later.count, squares + later.squares);
    count += later.count;
  }
  __device__ Total total(float length) const { return total_of(mean, squares / length); }

  float mean = 0, squares = 0, count = 0;
};

// The same in the form that divides.
template <class T>
struct Moments {
  __device__ void add(T term, int nth) {
    const float gap = term - mean;
    count = nth;
    mean = __fadd_rn(mean, gap / count);
    squares = fmaf(gap, term - mean, squares);
  }
  __device__ void merge(Moments later) {
    if (later.count == 0) return;
    const float gap = later.mean - mean, later_share = later.count / (count + later.count);
    mean = fmaf(gap, later_share, mean);
    squares = fmaf(gap * gap * count, later_share, squares + later.squares);
    count += later.count;
  }
  __device__ Total total(float length) const { return total_of(mean, squares / length); }

  float mean = 0, squares = 0, count = 0;
};

}  // namespace tchk::fused
