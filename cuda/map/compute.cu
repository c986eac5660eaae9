#include "cuda/map/convert.cuh"
#include "cuda/map/engine.cuh"

namespace tchk::kernels {
namespace {

template <int Count>
using Floats = Packed<uint32_t, Count>;

template <class T, int Count>
__device__ __forceinline__ Floats<Count> widen(const Packed<T, Count>& run, Dtype dtype) {
  return with_float_codec<T>(dtype, [&](auto codec) {
    return Floats<Count>::generate([&](int k) { return F32Codec::encode(codec.decode(run[k])); });
  });
}

template <class T, int Count>
__device__ __forceinline__ Packed<T, Count> narrow(const Floats<Count>& run, Dtype dtype) {
  return with_float_codec<T>(dtype, [&](auto codec) {
    return Packed<T, Count>::generate(
        [&](int k) { return codec.encode(F32Codec::decode(run[k])); });
  });
}

// Gives `one` where the comparison holds, and else 0.
template <class T, int Count>
__device__ __forceinline__ Packed<T, Count> compare(Operator op, const Floats<Count>& left,
                                                    const Floats<Count>& right, T one) {
  const auto each = [&](const auto& holds) {
    return Packed<T, Count>::generate([&](int k) {
      return holds(F32Codec::decode(left[k]), F32Codec::decode(right[k])) ? one : T{};
    });
  };
  switch (op) {
    case Operator::kEq:
      return each([](float a, float b) { return a == b; });
    case Operator::kNe:
      return each([](float a, float b) { return a != b; });
    case Operator::kLt:
      return each([](float a, float b) { return a < b; });
    case Operator::kLe:
      return each([](float a, float b) { return a <= b; });
    case Operator::kGt:
      return each([](float a, float b) { return a > b; });
    default:
      return each([](float a, float b) { return a >= b; });
  }
}

// The intrinsics keep the compiler from fusing or reordering anything.
template <int Count>
__device__ __forceinline__ Floats<Count> calculate(const Formula& formula,
                                                   const Floats<Count>& left,
                                                   const Floats<Count>& right) {
  const auto each = [&](const auto& op) {
    return Floats<Count>::generate([&](int k) {
      return F32Codec::encode(op(F32Codec::decode(left[k]), F32Codec::decode(right[k])));
    });
  };
  if (formula.op == Operator::kAdd) {
    return each([&](float a, float b) { return __fmaf_rn(formula.alpha, b, a); });
  }
  if (formula.op == Operator::kMul) return each([](float a, float b) { return __fmul_rn(a, b); });
  if (formula.op == Operator::kDiv) return each([](float a, float b) { return __fdiv_rn(a, b); });
  return compare<uint32_t>(formula.op, left, right, F32Codec::encode(1));
}

template <class T, class A, class B>
struct Compute : Signature<T, A, B> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    // Both loads start before either is waited for.
    const auto a = read(0, A{});
    constexpr int kCount = decltype(a)::kCount;
    const auto b = formula.b_is_constant ? Packed<B, kCount>{} : read(1, B{});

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
      const Floats<kCount> results = calculate(formula, left, right);
      return narrow<T>(rounds_to_common ? rounded(results) : results, formula.target);
    }
  }

  template <int Count>
  __device__ __forceinline__ Floats<Count> rounded(const Floats<Count>& run) const {
    return widen(narrow<uint16_t>(run, formula.common), formula.common);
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
