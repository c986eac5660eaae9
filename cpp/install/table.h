// The override table: the rows of every family, in one list.
#pragma once

#include <array>

#include "cpp/install/install.h"
#include "cpp/ops/compact/overrides.h"
#include "cpp/ops/map/overrides.h"
#include "cpp/ops/select/overrides.h"

namespace tchk::install {

constexpr std::tuple kFamilies = {kSelectFamily, kCompactFamily, kMapFamily};

constexpr auto kRows =
    std::apply([](auto... families) { return std::tuple_cat(families.rows...); }, kFamilies);
constexpr size_t kRowCount = std::tuple_size_v<decltype(kRows)>;

// Worked out while compiling, so that a build with no CUDA has the names without aten's kernels.
constexpr auto kRowNames = [] {
  std::array<RowName, kRowCount> names = {};
  size_t next = 0;
  const auto add = [&](const auto& family) {
    std::apply([&](auto... rows) { ((names[next++] = {rows.name, family.name}), ...); },
               family.rows);
  };
  std::apply([&](auto... families) { (add(families), ...); }, kFamilies);
  return names;
}();

}  // namespace tchk::install
