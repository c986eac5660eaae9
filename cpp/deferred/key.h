// What the caches of signatures and of plans have in common.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tchk::deferred {

// Words that are equal only if the things that they describe are alike.
using Key = c10::SmallVector<uint64_t, 24>;

inline uint64_t hash_of(const Key& key) {
  uint64_t hash = 0;
  for (const uint64_t word : key) hash = (hash << 5 | hash >> 59) * 0x9e3779b97f4a7c15 + word;
  return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
}

// Halves a map whose values point to something with a `last_use`. Doing so now and then costs less
// than keeping them in order.
template <class Map>
void evict_older_half(Map& map) {
  std::vector<uint64_t> uses;
  for (const auto& entry : map) uses.push_back(entry.second->last_use);
  const auto median = uses.begin() + uses.size() / 2;
  std::nth_element(uses.begin(), median, uses.end());
  for (auto at = map.begin(); at != map.end();) {
    at = at->second->last_use <= *median ? map.erase(at) : std::next(at);
  }
}

}  // namespace tchk::deferred
