#include "cpp/deferred/made_up.h"

#include <ATen/Dispatch.h>
#include <ATen/ops/from_blob.h>

#include <cstring>
#include <mutex>

#include "cpp/core/views.h"
#include "cpp/install/hard_values.h"

namespace tchk::deferred {
namespace {

constexpr int64_t kPoolSize = 1 << 17;

class Drawing {
 public:
  Drawing(at::ScalarType dtype, Values values)
      : random_(static_cast<int>(dtype)), values_(values) {}

  template <class T>
  T next() {
    uint64_t word = random_();
    if constexpr (std::is_same_v<T, bool>) return word % 2;
    // No float converts to each of these.
    using Ends = std::numeric_limits<T>;
    if (std::is_integral_v<T> && values_ == Values::kHard && word % 4 == 1)
      return word / 4 % 2 == 0 ? Ends::min() : Ends::max();
    if (values_ != Values::kAnyBits) return c10::convert<T>(number_from(word));
    // Multiples of an odd number reach all the values of a 16-bit type.
    if (sizeof(T) == 2) word = multiple_ += 40503;
    T element;
    std::memcpy(static_cast<void*>(&element), &word, sizeof element);
    return element;
  }

 private:
  float number_from(uint64_t word) {
    const float ordinary = static_cast<int32_t>(word >> 32) * 0x1p-29f;
    if (values_ == Values::kCancelling) return word % 4 > 0 ? ordinary / 256 : large_ = -large_;
    const bool is_hard = values_ == Values::kHard && word % 4 > 0;
    return is_hard ? install::kHardValues[word / 4 % std::size(install::kHardValues)] : ordinary;
  }

  std::mt19937_64 random_;
  Values values_;
  uint64_t multiple_ = 0;
  float large_ = 0x1.8p15f;
};

// On the CPU. It is drawn once, and never freed.
Tensor pool_of(at::ScalarType dtype, Values values) {
  static std::mutex mutex;
  static auto& pools = *new std::map<std::pair<at::ScalarType, Values>, std::vector<uint64_t>>;
  const std::lock_guard lock(mutex);
  std::vector<uint64_t>& pool = pools[{dtype, values}];
  if (pool.empty()) {
    pool.resize(kPoolSize * c10::elementSize(dtype) / sizeof(uint64_t));
    Drawing drawing(dtype, values);
    AT_DISPATCH_ALL_TYPES_AND3(at::kHalf, at::kBFloat16, at::kBool, dtype, "pool_of", [&] {
      std::generate_n(reinterpret_cast<scalar_t*>(pool.data()), kPoolSize,
                      [&] { return drawing.next<scalar_t>(); });
    });
  }
  return at::from_blob(pool.data(), {kPoolSize}, dtype);
}

}  // namespace

Tensor elements_of(const c10::Storage& storage, at::ScalarType dtype) {
  return view_of(storage, dtype, {static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype))},
                 {1}, 0);
}

Tensor MadeUpValues::next(Contents contents, Values values, int64_t count, c10::Device device) {
  if (contents.limit) {
    std::vector<int64_t> indices(count);
    for (int64_t& index : indices) index = random_() % *contents.limit;
    return at::from_blob(indices.data(), {count}, at::kLong).to(device, at::kLong, false, true);
  }
  Tensor& pool = pools_[{contents.dtype, values}];
  if (!pool.defined()) pool = pool_of(contents.dtype, values).to(device);
  return pool.narrow(0, random_() % (kPoolSize - count), count);
}

void MadeUpValues::fill(const c10::Storage& storage, Contents contents, Values values) {
  // An op such as `new_ones` takes any dtype, but reads none that the kernels lack.
  if (contents.dtype > at::kDouble && contents.dtype != at::kBool &&
      contents.dtype != at::kBFloat16)
    return;
  const Tensor all = elements_of(storage, contents.dtype);
  const int64_t period = std::min(all.numel(), std::exchange(period_, period_ + 2));
  if (period == 0) return;
  fill_by_repeating(all, next(contents, values, period, storage.device()));
}

void fill_by_repeating(const Tensor& all, const Tensor& first) {
  const int64_t period = first.numel();
  all.narrow(0, 0, period).copy_(first);
  for (int64_t done = period; done < all.numel(); done *= 2) {
    const int64_t count = std::min(done, all.numel() - done);
    all.narrow(0, done, count).copy_(all.narrow(0, 0, count));
  }
}

}  // namespace tchk::deferred
