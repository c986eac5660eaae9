// Decides whether views share memory. Views that only interleave, such as the even and the odd
// columns of a matrix, do not.
#pragma once

#include <numeric>
#include <vector>

#include "cuda/core/layout.h"

namespace tchk::kernels {

// Asks whether sum(coefficient * x) can equal a goal, with each x an integer from 0 to its `most`.
// That is hard in general, so after `effort` steps the answer is a cautious yes.
class BoundedSum {
 public:
  // Up to tens of milliseconds, for a call that fails on a yes.
  static constexpr int kThorough = 1 << 20;
  // For a call that aten can take instead.
  static constexpr int kBrief = 16;

  void add(int64_t coefficient, int64_t most) {
    if (coefficient == 0 || most == 0) return;
    auto at = std::find_if(terms_.begin(), terms_.end(),
                           [&](Term& t) { return t.coefficient <= coefficient; });
    if (at == terms_.end() || at->coefficient != coefficient)
      at = terms_.insert(at, {coefficient, 0, 0, 0});
    at->most += most;
  }

  bool may_equal(int64_t goal, int effort = kThorough) {
    int64_t reach = 0, divisor = 0;
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term) {
      term->reach_after = reach;
      reach += term->coefficient * term->most;
      term->divisor = divisor = std::gcd(divisor, term->coefficient);
    }
    effort_left_ = effort;
    return goal >= 0 && search(0, goal);
  }

 private:
  struct Term {
    int64_t coefficient;
    int64_t most;
    // The most that the smaller terms add up to.
    int64_t reach_after;
    // Divides this coefficient and all smaller ones.
    int64_t divisor;
  };

  bool search(size_t index, int64_t goal) {
    if (index == terms_.size()) return goal == 0;
    if (--effort_left_ < 0) return true;
    const Term& term = terms_[index];
    if (goal % term.divisor != 0) return false;
    const int64_t least = ceil_div(std::max<int64_t>(0, goal - term.reach_after), term.coefficient);
    for (int64_t x = std::min(term.most, goal / term.coefficient); x >= least; --x) {
      if (search(index + 1, goal - x * term.coefficient)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;  // By falling coefficient.
  int effort_left_ = 0;
};

struct Region {
  const void* data;
  Layout<1> layout;
  int width;

  int64_t first_byte() const { return reinterpret_cast<intptr_t>(data); }
  int64_t last_byte() const { return first_byte() + (layout.reach(0) + 1) * width - 1; }
};

inline bool may_overlap(const Region& a, const Region& b, int effort = BoundedSum::kThorough) {
  if (a.layout.numel() == 0 || b.layout.numel() == 0) return false;
  if (a.last_byte() < b.first_byte() || b.last_byte() < a.first_byte()) return false;
  // A shared byte is some way forward from a's first byte and some way back from b's last.
  const int64_t distance = b.last_byte() - a.first_byte();
  BoundedSum sum;
  for (const Region* region : {&a, &b}) {
    for (int d = 0; d < region->layout.ndim(); ++d) {
      sum.add(region->layout[d].strides[0] * region->width, region->layout[d].size - 1);
    }
  }
  // Where elements line up they coincide or miss, and leaving out their bytes prunes the search.
  if (a.width == b.width && (a.first_byte() - b.first_byte()) % a.width == 0) {
    return sum.may_equal(distance - (a.width - 1), effort);
  }
  sum.add(1, a.width + b.width - 2);
  return sum.may_equal(distance, effort);
}

inline bool may_overlap_itself(const Layout<1>& unordered) {
  if (unordered.numel() == 0) return false;
  const Layout<1> layout = unordered.ordered_by(0);
  int64_t inner_reach = 0;
  for (int outer = 0; outer < layout.ndim(); ++outer) {
    const int64_t stride = layout[outer].strides[0];
    if (stride == 0) return true;
    if (stride <= inner_reach) {
      // Two elements meet if one or more moves along this dimension are undone by inner ones in
      // either direction.
      BoundedSum sum;
      sum.add(stride, layout[outer].size - 2);
      for (int d = 0; d < outer; ++d) sum.add(layout[d].strides[0], 2 * (layout[d].size - 1));
      if (sum.may_equal(inner_reach - stride)) return true;
    }
    inner_reach += stride * (layout[outer].size - 1);
  }
  return false;
}

}  // namespace tchk::kernels
