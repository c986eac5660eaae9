// Several copies into one target, in as few launches as their plans fit.
#pragma once

#include "cuda/core/layout.h"

namespace tchk::kernels {

// What one launch has room for. Neighbouring parts with the same layout share a plan.
constexpr int kPartsInLaunch = 64;
constexpr int kPlansInLaunch = 8;

struct Part {
  void* target;
  const void* source;
  // In the target's address order, and not empty. Equal neighbours point to the same one.
  const Layout<2>* layout;
};

struct Concatenation {
  const Part* parts;
  int count;
  int width;
};

TCHK_LAUNCHER(concatenate(const Concatenation& op, Stream stream));

}  // namespace tchk::kernels
