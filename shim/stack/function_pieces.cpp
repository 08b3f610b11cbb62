#include "shim/stack/function_pieces.h"

#include <vector>

#include "shim/stack/eh_frame.h"
#include "shim/stack/frame_rule.h"
#include "shim/stack/memory.h"

namespace vramtrace {
namespace {

#ifdef __x86_64__
constexpr bool kKnowsJumps = true;
#else
constexpr bool kKnowsJumps = false;
#endif

// The x86-64 code is not decoded, so other bytes can look like a jump, but hardly this many into one place.
constexpr int kMinJumps = 4;

struct Candidate {
  FunctionEntry entry;
  int jumps = 0;
};

// Where a `jmp` or `jcc` whose 32-bit distance is at `operand` would lead, or 0.
uintptr_t JumpTarget(uintptr_t operand) {
  const auto last = Peek<uint8_t>(operand - 1);
  const bool is_jump = last == 0xe9 || (Peek<uint8_t>(operand - 2) == 0x0f && (last & 0xf0) == 0x80);
  return is_jump ? operand + sizeof(int32_t) + Peek<int32_t>(operand) : 0;
}

std::vector<Candidate> FindJumpTargets(const LoadedImage& image, AddressRange code) {
  const AddressRange extent = image.Extent();
  std::vector<Candidate> candidates;
  for (uintptr_t operand = code.start + 2; operand + sizeof(int32_t) <= code.end; ++operand) {
    const uintptr_t target = JumpTarget(operand);
    if (!extent.Contains(target) || code.Contains(target)) continue;
    const auto known = std::find_if(candidates.begin(), candidates.end(), [=](const Candidate& other) {
      return other.entry.code.Contains(target);
    });
    if (known != candidates.end()) {
      ++known->jumps;
    } else if (const FunctionEntry entry = FindFunctionEntry(image.EhFrameHeader(), target);
               entry.status == FunctionEntry::Status::kFound) {
      candidates.push_back({entry, 1});
    }
  }
  return candidates;
}

// A function of its own begins with only a return address on the stack; a piece begins inside a frame.
bool BeginsInsideFrame(const FunctionEntry& entry) {
  constexpr FrameRule kOnEntry{8, 0, -8, FrameRule::Kind::kFromSp};
  return FrameRuleAt(entry, entry.code.start) != kOnEntry;
}

}  // namespace

FunctionPieces FindFunctionPieces(uintptr_t function) {
  const std::optional<LoadedImage> image = FindImage(function);
  if (!image) return {};
  FunctionPieces pieces{{FindFunctionEntry(image->EhFrameHeader(), function).code}};
  if (!kKnowsJumps) return pieces;
  size_t count = 1;
  for (const Candidate& candidate : FindJumpTargets(*image, pieces.ranges[0])) {
    if (count < pieces.ranges.size() && candidate.jumps >= kMinJumps && BeginsInsideFrame(candidate.entry)) {
      pieces.ranges[count++] = candidate.entry.code;
    }
  }
  return pieces;
}

}  // namespace vramtrace
