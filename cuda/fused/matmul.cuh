// The parts of attention's two matmuls: matrices, the sums of a fragment, and the way of keys and
// values through shared memory.
#pragma once

#include "cuda/device/warp.cuh"
#include "cuda/fused/access.cuh"
#include "cuda/fused/tensor_cores.cuh"

namespace tchk::fused {

// The side of a fragment, and the elements of a vector.
constexpr int kSide = 16, kInVector = 8;

// Rows of consecutive 16-bit elements, each aligned for vectors.
struct Matrix {
  __device__ uint16_t* at(int row, int column) const { return first + column + row * stride; }

  uint16_t* first;
  int stride;
};

__device__ inline Matrix matrix_at(char* buffer, Index offset, Index stride) {
  return {at<F16>(buffer, offset), static_cast<int>(stride)};
}

// Rows of `Width` elements in shared memory, in blocks of 8 by up to 64. Those are swizzled, which
// puts a fragment's rows in different banks. Gaps between the rows would slow the copies down.
template <int Width>
struct Tile {
  static constexpr int kPitch = Width <= 32 ? 32 : round_up(Width, 64);

  __device__ uint16_t* at(int row, int column) const {
    constexpr int kInBlock = kPitch < 64 ? kPitch : 64;
    const int in_block = row & 7, turn = in_block * kInBlock / 64;
    return first + (row - in_block) * kPitch + (column & -kInBlock) * 8 + in_block * kInBlock +
           ((column & (kInBlock - 1)) ^ turn * kInVector);
  }
  // From a multiple of 8 rows on.
  __device__ Tile from(int row) const { return {first + row * kPitch}; }

  uint16_t* first;
};

// Each takes the place of the fragment's first element in shared memory.
__device__ inline Fragment left_factor(Matrix m, int row, int column) {
  return load_squares<false>(m.at(row + lane_id() % 16, column + lane_id() / 16 * 8));
}
template <int Width>
__device__ Fragment right_factor(Tile<Width> m, int row, int column) {
  return load_squares<true>(m.from(row).at(lane_id() % 16, column + lane_id() / 16 * 8));
}
template <int Width>
__device__ Fragment transposed_right_factor(Tile<Width> m, int row, int column) {
  return load_squares<false>(
      m.from(row).at(lane_id() / 16 * 8 + lane_id() % 8, column + lane_id() / 8 % 2 * 8));
}

// A fragment of a matmul's result. It adds `Step` products at once.
template <class T, int Step>
struct Sums {
  __device__ void add(Fragment left, Fragment right) {
    const uint32_t* a = left.pairs;
    TCHK_EACH_LANE(2) {
      const uint32_t* b = right.pairs + 2 * k;
      if constexpr (Step == kSide) {
        add_products(T(), each + 4 * k, a, b);
      } else {
        add_products(T(), each + 4 * k, a[0], a[1], b[0]);
        add_products(T(), each + 4 * k, a[2], a[3], b[1]);
      }
    }
  }

  __device__ void store(Matrix m, int row, int column) const {
    Fragment squares;
    TCHK_EACH_LANE(4) squares.pairs[k] = rounded(T(), each[2 * k], each[2 * k + 1]);
#if __CUDA_ARCH__ >= 900
    store_squares(m.at(row + lane_id() % 16, column + lane_id() / 16 * 8), squares);
#else
    TCHK_EACH_LANE(4) {
      uint16_t* pair =
          m.at(row + k % 2 * 8 + lane_id() / 4, column + k / 2 * 8 + lane_id() % 4 * 2);
      *reinterpret_cast<uint32_t*>(pair) = squares.pairs[k];
    }
#endif
  }

  float each[8] = {};
};

// Where the keys lie in a row of scores. Some of cuBLAS's kernels take an odd `head` of them first,
// so a gap after it lines the rest up with the fragments. The slots that have no key hold zeros.
template <bool HasGap>
struct Slots {
  __device__ Index of(Index key) const { return !HasGap || key < head ? key : key + gap; }
  // `keys` or more if it has none.
  __device__ Index key_in(Index slot) const {
    return !HasGap || slot < head ? slot : slot < head + gap ? keys : slot - gap;
  }
  __device__ Index nth_empty(Index n) const { return n + (n < gap ? head : keys); }

  Index keys, head, gap, count;
};

// Calls `visit(row, column)` for the thread's vectors among `Count` rows of `Width`.
template <int Threads, int Count, int Width, class Visit>
__device__ __forceinline__ void for_each_vector(const Visit& visit) {
  constexpr int kInRow = Width / kInVector, kAll = Count * kInRow;
  TCHK_UNROLL
  for (int done = 0; done < kAll; done += Threads) {
    const Index own = done % kInRow + threadIdx.x;
    if (done + Threads <= kAll || done + threadIdx.x < kAll)
      visit(done / kInRow + static_cast<int>(own / kInRow), own % kInRow * kInVector);
  }
}

// Brings keys or values of `Size` elements to two tiles in turn. Zeros fill them up to `Width`.
// There are over `FewestKeys` keys in at most `MostSlots`, so only the last tiles need tests.
template <int Threads, int TileKeys, int Size, int Width, int FewestKeys, int MostSlots,
          bool HasGap>
struct Pipeline {
  __device__ Tile<Width> tile_of(int slot) const { return tiles.from(slot & TileKeys); }
  __device__ bool has(int slot) const {
    return slot <= FewestKeys || (slot < MostSlots && slot < slots.count);
  }

  __device__ __forceinline__ void start_tile(int slot) const {
    const auto copy = [&](int row, int column) {
      const Index key = slots.key_in(slot + row);
      const bool exists = (!HasGap && slot + TileKeys <= FewestKeys) || key < slots.keys;
      start_copy(tile_of(slot).at(row, column), from.at(key, column),
                 exists && (Size == Width || column < Size));
    };
    if (has(slot)) for_each_vector<Threads, TileKeys, Width>(copy);
    commit_copies();
  }

  __device__ __forceinline__ void start() const { TCHK_EACH_LANE(2) start_tile(k * TileKeys); }

  // After `start`. It calls `use(tile, slot)` for each tile, while the next one is copied. The
  // block is synchronized before and after each call.
  template <class Use>
  __device__ __forceinline__ void for_each_tile(const Use& use) const {
    TCHK_UNROLL
    for (int slot = 0; slot < MostSlots; slot += TileKeys) {
      if (!has(slot)) break;
      wait_for_copies<1>();
      __syncthreads();
      use(tile_of(slot), slot);
      __syncthreads();
      start_tile(slot + 2 * TileKeys);
    }
  }

  Matrix from;
  Tile<Width> tiles;
  Slots<HasGap> slots;
};

}  // namespace tchk::fused
