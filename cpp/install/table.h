// The override table: the entries of every family, in one list.
#pragma once

#include <array>

#include "cpp/install/install.h"
#include "cpp/ops/compact/overrides.h"
#include "cpp/ops/index/overrides.h"
#include "cpp/ops/map/overrides.h"
#include "cpp/ops/select/overrides.h"

namespace tchk::install {

// Calls `visit(number, family_name, entry)` on each entry in turn, and returns how many there are.
template <class Visit>
constexpr size_t for_each_entry(const Visit& visit) {
  size_t number = 0;
  const auto visit_family = [&](const auto& family) {
    std::apply([&](const auto&... entries) { (visit(number++, family.name, entries), ...); },
               family.entries);
  };
  visit_family(kSelectFamily);
  visit_family(kCompactFamily);
  visit_family(kMapFamily);
  visit_family(kIndexFamily);
  return number;
}

constexpr size_t kEntryCount = for_each_entry([](size_t, const char*, const auto&) {});

// Worked out while compiling, so that a build with no CUDA has the names without aten's kernels.
constexpr auto kEntryNames = [] {
  std::array<EntryName, kEntryCount> names = {};
  for_each_entry([&](size_t number, const char* family, const auto& entry) {
    names[number] = {entry.name, family};
  });
  return names;
}();

}  // namespace tchk::install
