#include "cuda/device/math.cuh"
#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {
namespace {

template <class T, class A, class B>
struct Compute : Signature<T, A, B> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    // Both loads start before either is waited for.
    const auto a = read(0, A{});
    constexpr int kCount = decltype(a)::kCount;
    const auto b = formula.b_is_constant ? Vector<B, kCount>{} : read(1, B{});

    Floats<kCount> left = widen(a, formula.a),
                   right = left.repeat(F32Codec::encode(formula.constant));
    if (rounds_to_common) left = rounded(left);
    if (!formula.b_is_constant) {
      right = widen(b, formula.b);
      if (rounds_to_common) right = rounded(right);
    }
    if constexpr (sizeof(T) == 1) {
      return compare<T>(formula.op, left, right, 1);
    } else {
      const Floats<kCount> results = calculate(formula.op, formula.alpha, left, right);
      return narrow<T>(rounds_to_common ? rounded(results) : results, formula.target);
    }
  }

  template <int Count>
  __device__ __forceinline__ Floats<Count> rounded(const Floats<Count>& vec) const {
    return widen(narrow<uint16_t>(vec, formula.common), formula.common);
  }

  Formula formula;
  bool rounds_to_common;
};

// Rounding changes nothing unless some operand has another dtype than a narrow `common`.
bool needs_rounding(const Formula& formula) {
  const Dtype common = formula.common;
  const bool is_target_alike = formula.target == common || formula.target == Dtype::kBool;
  return common != Dtype::kF32 && !(formula.a == common && formula.b == common && is_target_alike);
}

}  // namespace

Status compute(const Formula& formula, void* target, const void* a, const void* b,
               const Layout<3>& layout, Stream stream) {
  return with_bits_among<1, 2, 4>(width_of(formula.target), [&](auto target_bits) {
    return with_bits_among<2, 4>(width_of(formula.a), [&](auto a_bits) {
      return with_bits_among<2, 4>(width_of(formula.b), [&](auto b_bits) {
        using F = Compute<decltype(target_bits), decltype(a_bits), decltype(b_bits)>;
        const F f = {{}, formula, needs_rounding(formula)};
        return map(f, layout.ordered_by(0), {target, a, b}, stream);
      });
    });
  });
}

}  // namespace tchk::kernels
