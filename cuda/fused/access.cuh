// How a generated body finds, loads and stores its elements.
//
// A thread works on a few elements at once, each in a lane. A guard has a bit for each lane that
// exists and needs the access. The offsets of the other lanes may be anything.
#pragma once

#include "cuda/device/vector.cuh"
#include "cuda/fused/element.cuh"

namespace tchk::fused {

using Guard = uint32_t;
// Arithmetic on it wraps around. Where it is used, it is a number that fits an int32_t.
using Index = uint32_t;

#define TCHK_EACH_LANE(Lanes) TCHK_UNROLL for (int k = 0; k < (Lanes); ++k)

template <class T, int Lanes>
struct PerLane {
  __device__ T& operator[](int lane) { return each[lane]; }
  __device__ T operator[](int lane) const { return each[lane]; }

  T each[Lanes];
};

// `{make(0), make(1), ...}`, which needs no default constructor.
template <int Count, int... Made, class Make>
__device__ __forceinline__ auto each_of(const Make& make) {
  if constexpr (Count > 0) {
    return each_of<Count - 1, Count - 1, Made...>(make);
  } else {
    return PerLane<decltype(make(0)), sizeof...(Made)>{{make(Made)...}};
  }
}

__device__ inline bool is_on(Guard guard, int lane) { return guard >> lane & 1; }

struct Division {
  Index quotient, remainder;
};

// src/fusion/source.rs works out `magic` and `shift` from the divisor.
__device__ inline Division divide(Index n, Index divisor, Index magic, Index shift) {
  const Index quotient = (__umulhi(n, magic) + n) >> shift;
  return {quotient, n - quotient * divisor};
}

__device__ inline Index checked_index(int64_t index, Index count, bool is_needed) {
  assert((!is_needed || static_cast<uint64_t>(index) < count) && "index out of range");
  return static_cast<Index>(index);
}

template <class T>
__device__ typename T::Stored* at(char* buffer, Index offset) {
  return reinterpret_cast<typename T::Stored*>(buffer) + static_cast<int32_t>(offset);
}

__device__ inline void add(char* buffer, Index offset, bool is_needed, F32 element) {
  if (is_needed) atomicAdd(reinterpret_cast<float*>(at<F32>(buffer, offset)), element);
}

// The elements of all lanes, packed as in memory until they are used. One instruction moves a part.
template <class T, int Lanes, int InPart>
struct Elements {
  using Part = Vector<typename T::Stored, InPart>;
  static constexpr int kParts = Lanes / InPart;

  static __device__ Guard of_part(Guard guard, int part) {
    return guard >> part * InPart & Part::kAll;
  }

  // A part is read whole if any lane needs it. It is aligned, and so lies in that lane's page.
  static __device__ Elements load_aligned(char* buffer, Index first, Guard guard) {
    Elements loaded = {};
    TCHK_UNROLL
    for (int p = 0; p < kParts; ++p) {
      if (of_part(guard, p))
        loaded.parts[p] = Part::load_aligned(at<T>(buffer, first) + p * InPart);
    }
    return loaded;
  }

  // The same for consecutive elements at any offset, by way of the two aligned parts around each.
  static __device__ Elements load_unaligned(char* buffer, Index first, Guard guard) {
    const int skew = first % InPart;
    const auto wide =
        Elements<T, Lanes + InPart, InPart>::load_aligned(buffer, first - skew, guard << skew);
    const int skew_bytes = skew * Part::kWidth;
    Elements loaded;
    TCHK_UNROLL
    for (int p = 0; p < kParts; ++p) {
      loaded.parts[p] = Part::shifted(wide.parts[p].words, wide.parts[p + 1].words, skew_bytes);
    }
    return loaded;
  }

  __device__ T operator[](int lane) const {
    return T::from_bits(parts[lane / InPart][lane % InPart]);
  }

  static __device__ void store_aligned(char* buffer, Index first, Guard guard, const T* lanes) {
    TCHK_UNROLL
    for (int p = 0; p < kParts; ++p) {
      Part::generate([&](int i) {
        return lanes[p * InPart + i].bits();
      }).store_only(at<T>(buffer, first) + p * InPart, of_part(guard, p));
    }
  }

  // Adds them atomically. They are f32.
  static __device__ void add_aligned(char* buffer, Index first, Guard guard, const T* lanes) {
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (Lanes == 4) {
      if (guard == Part::kAll) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at<T>(buffer, first)),
                     "f"(lanes[0].value), "f"(lanes[1].value), "f"(lanes[2].value),
                     "f"(lanes[3].value));
        return;
      }
    }
#endif
    TCHK_EACH_LANE(Lanes) add(buffer, first + k, is_on(guard, k), lanes[k]);
  }

  Part parts[kParts];
};

template <class T>
__device__ T load(char* buffer, Index offset, bool is_needed) {
  return T::from_bits(is_needed ? *at<T>(buffer, offset) : typename T::Stored{});
}

template <class T>
__device__ void store(char* buffer, Index offset, bool is_needed, T element) {
  if (is_needed) *at<T>(buffer, offset) = element.bits();
}

}  // namespace tchk::fused
