// What following a process's tensors from birth to death tells: its steps, and each tensor's role. Here the
// blocks of other heaps are tensors too, but have no roles.
#pragma once

#include <map>
#include <optional>

#include "collector/read/recording.h"
#include "tools/analysis/tensors/clues.h"
#include "tools/analysis/tensors/roles.h"
#include "tools/model/stacks/symbolizer.h"

namespace vramtrace {

// What the births of a site's live tensors say about its growth.
enum class Births : uint8_t {
  kUnclear,
  kSteady,     // They belong to one pass, or to the model.
  kPilingUp,   // They come from many passes, up to the present.
  kGenerating  // A KV cache or a sequence, which grows until its generation ends.
};

// The tensors of one site at one moment.
struct SiteTensors {
  RoleBytes roles;
  Phase phase = Phase::kUnknown;
  Births births = Births::kUnclear;
  bool is_unexplained = false;  // As in Clues.
  // Of those that have outlived their pass: how much, over how many steps, and in what time.
  uint64_t kept_bytes = 0;
  uint64_t kept_steps = 0;
  StepUnit unit = StepUnit::kStep;
  uint64_t first_us = 0;
  uint64_t last_us = 0;
  uint64_t count = 0;
  uint64_t largest_bytes = 0;
};

// One device's tensors at one moment.
struct TensorMoment {
  IdMap<SiteTensors> sites;
  Position position;
  bool has_no_steps = false;  // All its events were followed, and none of its loops is one of steps.
  Clues clues;                // Only at a failure.
};

struct DeviceTensors {
  TensorMoment end;
  TensorMoment last_allocation;  // Before an orderly exit frees everything.
  TensorMoment peak;             // As model/peak.h defines it.
  TensorMoment heap_peak;        // When the tensors themselves held the most.
  uint64_t heap_peak_bytes = 0;
  std::map<uint64_t, TensorMoment> failures;  // By the sequence number of Incident::last.
};

// It covers the latest million events or so. Earlier tensors that are still alive have their roles too.
struct TensorHistory {
  std::map<int16_t, DeviceTensors> devices;
  IdMap<Role> usual_roles;  // By RoleKey, or for a tensor from before those events by its sequence number.

  // Null for a device without tensors.
  const DeviceTensors* Of(int16_t device) const {
    const auto found = devices.find(device);
    return found != devices.end() ? &found->second : nullptr;
  }
  // For a replay that meets a block before its life is known: the role of the last one like it.
  Role UsualRoleOf(const Block& block) const;
};

// Equal for blocks of one stack and size.
inline uint64_t RoleKey(const Event& origin) { return Mix(origin.stack, origin.size); }

// Reads the recording's events again, as far as it goes. Empty for a process without tensors.
TensorHistory FollowTensors(const Recording& recording, Symbolizer& symbolizer);

// Whether it is a block of PyTorch's cache, or of a CUDA pool that PyTorch asked.
bool IsTensor(Kind kind, HeapId heap, uint64_t stack, const Definitions& definitions);

}  // namespace vramtrace
