// `assert`, also in a build with NDEBUG. A kernel has no other way to refuse a bad index, and would
// leave its output unwritten.
#pragma once

#undef NDEBUG
#include <cassert>
