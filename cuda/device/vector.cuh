// Elements held in registers: loading them from any address and stride, and picking among them by a
// bit per element.
#pragma once

#include "cuda/device/bits.cuh"

namespace tchk::kernels {

// `Count` elements of type T, packed as they would lie in memory.
template <class T, int Count = kVectorBytes / sizeof(T)>
struct Vector {
  static constexpr int kCount = Count;
  static constexpr int kWidth = sizeof(T);
  static constexpr int kBytes = kWidth * Count;
  static constexpr int kWords = (kBytes + 3) / 4;
  // Of one load. More elements than fit one take several.
  static constexpr int kLoadBytes = kBytes < kVectorBytes ? kBytes : kVectorBytes;
  // A bit for each element.
  static constexpr uint32_t kAll = (1u << Count) - 1;

  uint32_t words[kWords];

  static __device__ __forceinline__ bool is_aligned(const T* first) {
    return address_of(first) % kLoadBytes == 0;
  }

  static __device__ __forceinline__ Vector load_aligned(const T* first) {
    Vector vec;
#pragma unroll
    for (int i = 0; i < kBytes / kLoadBytes; ++i) {
      unpack(reinterpret_cast<const Bits<kLoadBytes>*>(first)[i], vec.words + i * kLoadBytes / 4);
    }
    return vec;
  }

  // An aligned load that the cache gives up first.
  static __device__ __forceinline__ Vector load_streaming(const T* first) {
    Vector vec;
    unpack(__ldcs(reinterpret_cast<const Bits<kBytes>*>(first)), vec.words);
    return vec;
  }

  // Reads whole words and shifts them, so it touches up to 4 bytes on either side of its elements.
  static __device__ __forceinline__ Vector load_shifted(const T* first) {
    const int skew = address_of(first) % 4;
    const auto* source =
        reinterpret_cast<const uint32_t*>(reinterpret_cast<const char*>(first) - skew);
    Vector vec;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      vec.words[i] = __funnelshift_r(source[i], source[i + 1], 8 * skew);
    }
    return vec;
  }

  // The same with whole vectors, which take fewer requests. It touches up to a vector on either
  // side.
  static __device__ __forceinline__ Vector load_shifted_vectors(const T* first) {
    const int skew = address_of(first) % kVectorBytes;
    const auto* start = reinterpret_cast<const char*>(first) - skew;
    const auto wide =
        Vector<uint32_t, kWords + 4>::load_aligned(reinterpret_cast<const uint32_t*>(start));
    return shifted<4>(wide.words, wide.words + kWords, skew);
  }

  // What lies `skew` bytes into the kWords words of `low`, which the `More` of `high` follow.
  template <int More = kWords>
  static __device__ __forceinline__ Vector shifted(const uint32_t* low, const uint32_t* high,
                                                   int skew) {
    uint32_t wide[kWords + More];
#pragma unroll
    for (int i = 0; i < kWords + More; ++i) wide[i] = i < kWords ? low[i] : high[i - kWords];
#pragma unroll
    for (int words = More / 2; words > 0; --words) {
#pragma unroll
      for (int i = 0; i < kWords + words; ++i) {
        wide[i] = skew & 4 * words ? wide[i + words] : wide[i];
      }
    }
    Vector vec;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      vec.words[i] = __funnelshift_r(wide[i], wide[i + 1], kWidth < 4 ? 8 * skew : 0);
    }
    return vec;
  }

  // Element i is `element(i)`.
  template <class Element>
  static __device__ __forceinline__ Vector generate(const Element& element) {
    Vector vec = {};
#pragma unroll
    for (int i = 0; i < Count; ++i) vec.put(i, element(i));
    return vec;
  }

  // Reads element i only if bit i of `wanted` is set, and leaves the others zero.
  static __device__ __forceinline__ Vector load_strided(const T* first, uint32_t stride,
                                                        uint32_t wanted = kAll) {
    return generate([&](int i) { return wanted >> i & 1 ? first[int64_t{i} * stride] : T{}; });
  }

  static __device__ __forceinline__ Vector repeat(T element) {
    return generate([&](int) { return element; });
  }

  // A bit for each element that lies within a run of `length`, if the first is at `start`.
  static __device__ __forceinline__ uint32_t within(int start, int length) {
    // The shift saturates, so `end` is not clamped to Count. With a clamp, ptxas 13.0 can compile a
    // caller's test for kAll wrongly on Hopper, and a partial vector is then stored whole.
    const auto below = [](int end) { return __funnelshift_lc(~0u, 0, max(0, end)); };
    return below(length - start) & ~below(-start) & kAll;
  }

  static __device__ __forceinline__ Vector of(const Pattern& pattern) {
    Vector vec;
    unpack(from_pattern<Bits<kBytes>>(pattern), vec.words);
    return vec;
  }

  // `i` must be known at compile time, or the vector moves to local memory.
  __device__ __forceinline__ T operator[](int i) const {
    if constexpr (kWidth >= 4) {
      return from_words<T>(words + i * kWidth / 4);
    } else {
      return static_cast<T>(words[i * kWidth / 4] >> 8 * (i * kWidth % 4));
    }
  }

  __device__ __forceinline__ void store_aligned(T* first) const {
    *reinterpret_cast<Bits<kBytes>*>(first) = from_words<Bits<kBytes>>(words);
  }

  // Stores the elements whose bits are set in `chosen`, and no others. `first` is aligned.
  __device__ __forceinline__ void store_only(T* first, uint32_t chosen) const {
    if (chosen == kAll) return store_aligned(first);
    if (chosen == 0) return;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (chosen >> i & 1) first[i] = (*this)[i];
    }
  }

  // An aligned store that the cache gives up first.
  __device__ __forceinline__ void store_streaming(T* first) const {
    static_assert(kBytes == kVectorBytes);
    __stcs(reinterpret_cast<uint4*>(first), uint4{words[0], words[1], words[2], words[3]});
  }

  __device__ __forceinline__ void flip(const Pattern& bits) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] ^= bits.words[i];
  }

  // Takes element i from `other` wherever bit i of `chosen` is set.
  __device__ __forceinline__ void take(const Vector& other, uint32_t chosen) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const uint32_t here = chosen >> (4 * i / kWidth);
      if constexpr (kWidth >= 4) {
        if (here & 1) words[i] = other.words[i];
      } else {
        // The first product spreads the bits one to an element, and the second widens them.
        const uint32_t mask = kWidth == 2 ? ((here & 3) * 0x8001u & 0x00010001u) * 0xffffu
                                          : ((here & 15) * 0x00204081u & 0x01010101u) * 0xffu;
        words[i] = (other.words[i] & mask) | (words[i] & ~mask);
      }
    }
  }

  // Bit i says whether element i is non-zero.
  __device__ __forceinline__ uint32_t nonzero_bits() const {
    uint32_t bits = 0;
    if constexpr (kWidth == 1) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) bits |= nonzero_bytes(words[i]) << 4 * i;
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) bits |= uint32_t{any_bit((*this)[i])} << i;
    }
    return bits;
  }

 private:
  static __device__ __forceinline__ void unpack(uint32_t value, uint32_t* w) { w[0] = value; }
  static __device__ __forceinline__ void unpack(uint2 value, uint32_t* w) {
    w[0] = value.x, w[1] = value.y;
  }
  static __device__ __forceinline__ void unpack(uint4 value, uint32_t* w) {
    w[0] = value.x, w[1] = value.y, w[2] = value.z, w[3] = value.w;
  }

  // The element's place must still be zero.
  __device__ __forceinline__ void put(int i, T element) {
    if constexpr (kWidth >= 4) {
      unpack(element, words + i * kWidth / 4);
    } else {
      words[i * kWidth / 4] |= uint32_t{element} << 8 * (i * kWidth % 4);
    }
  }
};

}  // namespace tchk::kernels
