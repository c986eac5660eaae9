#include "cpp/core/elements.h"

#include <cstring>

namespace tchk {
namespace {

// clang-format off
#define TCHK_FLOAT8_DTYPES(_) _(Float8_e5m2) _(Float8_e4m3fn) _(Float8_e5m2fnuz) _(Float8_e4m3fnuz)
#define TCHK_OTHER_DTYPES(_)                       \
  _(Bool) _(Byte) _(Char) _(Short) _(Int) _(Long)  \
  _(Half) _(BFloat16) _(Float) _(Double)           \
  _(ComplexHalf) _(ComplexFloat) _(ComplexDouble)
// clang-format on

// Whether the top bit is a sign that leaves zero zero. In the fnuz formats that pattern is NaN.
bool has_signed_zero(at::ScalarType dtype) {
  return (at::isFloatingType(dtype) || at::isComplexType(dtype)) && dtype != at::kFloat8_e5m2fnuz &&
         dtype != at::kFloat8_e4m3fnuz;
}

// The sign bits of an element's real part, its imaginary part, or both.
kernels::Pattern sign_bits(at::ScalarType dtype, bool real, bool imaginary) {
  const size_t width = c10::elementSize(dtype);
  const size_t real_width = at::isComplexType(dtype) ? width / 2 : width;
  kernels::Pattern pattern;
  auto* bytes = reinterpret_cast<uint8_t*>(pattern.words);
  for (size_t at = 0; at < sizeof(pattern); at += width) {
    if (real) bytes[at + real_width - 1] = 0x80;
    if (imaginary && at::isComplexType(dtype)) bytes[at + width - 1] = 0x80;
  }
  return pattern;
}

}  // namespace

#define TCHK_IS_DTYPE(name) || dtype == at::ScalarType::name
bool is_float8(at::ScalarType dtype) { return false TCHK_FLOAT8_DTYPES(TCHK_IS_DTYPE); }
bool is_bool_or_numeric(at::ScalarType dtype) {
  return is_float8(dtype) TCHK_OTHER_DTYPES(TCHK_IS_DTYPE);
}

kernels::Pattern repeated_element(const void* element, int width) {
  kernels::Pattern pattern;
  for (size_t at = 0; at < sizeof(pattern); at += width) {
    std::memcpy(reinterpret_cast<char*>(pattern.words) + at, element, width);
  }
  return pattern;
}

std::optional<kernels::Pattern> pattern_of(const at::Scalar& value, at::ScalarType dtype) try {
  const auto repeated = [](auto element) { return repeated_element(&element, sizeof(element)); };
#define TCHK_CONVERT(name)   \
  case at::ScalarType::name: \
    return repeated(value.to##name());
  switch (dtype) {
    TCHK_OTHER_DTYPES(TCHK_CONVERT)
    TCHK_FLOAT8_DTYPES(TCHK_CONVERT)
    default:
      return std::nullopt;
  }
} catch (const std::exception&) {
  return std::nullopt;
}

kernels::Pattern significant_bits(at::ScalarType dtype) {
  const bool signs = has_signed_zero(dtype);
  kernels::Pattern pattern = sign_bits(dtype, signs, signs);
  for (uint32_t& word : pattern.words) word = ~word;
  return pattern;
}

std::optional<kernels::Pattern> sign_flip(const Tensor& dst, const Tensor& src) {
  const bool negates = dst.is_neg() != src.is_neg();
  const bool conjugates = dst.is_conj() != src.is_conj();
  if (!negates && !conjugates) return kernels::Pattern{};
  if (!has_signed_zero(src.scalar_type())) return std::nullopt;
  return sign_bits(src.scalar_type(), negates, negates != conjugates);
}

}  // namespace tchk
