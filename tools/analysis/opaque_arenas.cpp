#include "tools/analysis/opaque_arenas.h"

#include <utility>

#include "tools/analysis/labels.h"
#include "tools/analysis/phrases.h"

namespace vramtrace {
namespace {

// A program that fails beside a smaller one has most likely failed for another reason.
constexpr uint64_t kLeastFullArenaBytes = 64 << 20;

constexpr OpaqueAllocator kAllocators[] = {
    {"ONNX Runtime", "libonnxruntime_providers_cuda", "", "Raise gpu_mem_limit if it is set",
     "Set arena_extend_strategy to kSameAsRequested, so that the arena grows by no more than it needs"},
    {"JAX", "xla_cuda_plugin", "xla",
     "Raise XLA_PYTHON_CLIENT_MEM_FRACTION, or set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async, whose blocks are "
     "seen",
     "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, so that it takes no more than it needs"},
    {"TensorFlow", "libtensorflow_framework", "xla",
     "Set TF_GPU_ALLOCATOR=cuda_malloc_async, whose blocks are seen",
     "Set TF_FORCE_GPU_ALLOW_GROWTH=true, so that it takes no more than it needs"},
    {"RMM", "librmm", "rmm",
     "Raise the pool's maximum_pool_size, or use cuda_async_memory_resource, whose blocks are seen",
     "Use cuda_async_memory_resource, whose blocks are seen"},
    {"CuPy", "/cupy/cuda/memory.", "cupy", "Raise CUPY_GPU_MEMORY_LIMIT if it is set",
     "Call free_all_blocks() on CuPy's pool before other libraries allocate, or record with "
     "VRAMTRACE_HEAPS=all to see which arrays it held"},
};

bool HasFailed(const ProcessResult& process) {
  return process.status == Status::kInterrupted ||
         (process.status == Status::kCompleted && process.ExitCode() != 0);
}

std::string HowToSeeInside(const OpaqueAllocator& allocator, const ProcessResult& process) {
  const auto heap = std::ranges::find(process.info.heaps, allocator.heap, &HeapInfo::name);
  return heap != process.info.heaps.end() && !heap->blocks_recorded
             ? ". VRAMTRACE_HEAPS=all records its blocks"
             : "";
}

std::optional<Finding> FindOpaqueArena(const ProcessResult& process, const DeviceResult& device,
                                       bool may_hide_failure) {
  const auto [allocator, bytes] =
      LargestOpaqueArena(device.peak.holders, device.peak.live_bytes, process.info.heaps, device.totals);
  if (allocator == nullptr) return std::nullopt;
  const std::string arena =
      fmt::format("GPU {}: {} held up to {} in an arena that vramtrace did not see into", device.info.ordinal,
                  allocator->title, FormatBytes(bytes));
  if (!may_hide_failure || bytes < kLeastFullArenaBytes) {
    return Finding(FindingKind::kOpaqueArena, fmt::format("{}, so how much of it was in use is not known{}",
                                                          arena, HowToSeeInside(*allocator, process)));
  }
  return Finding(
      FindingKind::kFailedWithOpaqueArena,
      fmt::format("{}, and the process failed. A full arena fails with no CUDA call, so look for that in "
                  "the program's own error. {}{}",
                  arena, allocator->against_full_arena, HowToSeeInside(*allocator, process)));
}

std::optional<Finding> FindDominantBlock(const ProcessResult& process, const DeviceResult& device) {
  const uint64_t total = CapacityOf(device.info);
  // A program that ends in good order, even with an error, may free its arena on the way.
  for (const Holder& holder : (process.status == Status::kCompleted ? device.peak : device.end).holders) {
    if (total == 0 || holder.count != 1 || holder.bytes <= total / 2 ||
        TraitsOf(holder.kind).level != Level::kPhysical)
      continue;
    return Finding(FindingKind::kFailedWithDominantBlock,
                   fmt::format("GPU {}: the process failed, and one block from {} had {} of the device's {}. "
                               "If an allocator carves "
                               "that up, it can run out with no CUDA call: give it a larger arena, or report "
                               "its blocks through vramtrace.h",
                               device.info.ordinal, LabelOf(holder.stack), FormatBytes(holder.bytes),
                               FormatBytes(total)));
  }
  return std::nullopt;
}

}  // namespace

const OpaqueAllocator* OpaqueAllocatorOf(Kind kind, const Frames& stack, std::span<const HeapInfo> heaps,
                                         const DeviceTotals& device) {
  if (TraitsOf(kind).level != Level::kPhysical) return nullptr;
  std::string_view searched;
  for (const Frame* frame : stack) {
    if (std::exchange(searched, frame->module) == frame->module) continue;
    const auto* allocator = std::ranges::find_if(kAllocators, [&](const OpaqueAllocator& each) {
      return frame->module.find(each.module) != std::string::npos;
    });
    if (allocator == std::end(kAllocators)) continue;
    const auto heap = std::ranges::find(heaps, allocator->heap, &HeapInfo::name);
    return heap != heaps.end() && device.Of(heap->id).allocations != 0 ? nullptr : allocator;
  }
  return nullptr;
}

OpaqueArena LargestOpaqueArena(std::span<const Holder> holders, uint64_t live_bytes,
                               std::span<const HeapInfo> heaps, const DeviceTotals& device) {
  std::map<const OpaqueAllocator*, uint64_t> held;
  for (const Holder& holder : holders) {
    if (const OpaqueAllocator* allocator = OpaqueAllocatorOf(holder.kind, holder.stack, heaps, device))
      held[allocator] += holder.bytes;
  }
  const auto largest = std::ranges::max_element(held, {}, [](const auto& entry) { return entry.second; });
  if (largest == held.end() || largest->second < live_bytes / 4) return {};
  return {largest->first, largest->second};
}

std::optional<Finding> FindBlindSpot(const ProcessResult& process, const DeviceResult& device) {
  const bool may_hide_failure = HasFailed(process) && !process.HasIncident(OomOutcome::kFatal);
  if (std::optional<Finding> finding = FindOpaqueArena(process, device, may_hide_failure)) return finding;
  return may_hide_failure ? FindDominantBlock(process, device) : std::nullopt;
}

}  // namespace vramtrace
