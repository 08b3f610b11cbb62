#pragma once

#include <tsl/robin_map.h>
#include <tsl/robin_set.h>

#include "collector/trace/hash.h"

namespace vramtrace {

// Aligned device addresses all collide under the identity hash.
struct MixingHash {
  size_t operator()(uint64_t key) const { return Mix(0, key); }
};

template <class Value>
using IdMap = tsl::robin_map<uint64_t, Value, MixingHash>;
using IdSet = tsl::robin_set<uint64_t, MixingHash>;

}  // namespace vramtrace
