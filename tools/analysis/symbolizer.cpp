#include "tools/analysis/symbolizer.h"

#include <cstdlib>
#include <utility>

#include "tools/analysis/debug_info.h"

namespace vramtrace {
namespace {

std::string PathByBuildId(const std::string& build_id) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string digits;
  for (const char byte : build_id) digits.append({kHex[static_cast<uint8_t>(byte) >> 4], kHex[byte & 15]});
  return digits.size() < 4 ? "" : "/usr/lib/debug/.build-id/" + digits.insert(2, "/") + ".debug";
}

}  // namespace

Symbolizer::Symbolizer(SymbolOptions options) : options_(std::move(options)) {
  // libdw would otherwise send build ids to whatever servers the environment names.
  if (!options_.debuginfod) unsetenv("DEBUGINFOD_URLS");
}

Symbolizer::~Symbolizer() = default;

DebugInfo* Symbolizer::InfoOf(const Module& module) {
  const auto [entry, is_new] = modules_.try_emplace(module.id);
  std::unique_ptr<DebugInfo>& info = entry->second;
  if (!is_new) {
    // Summaries may have been offered since.
    if (!info && module.path.starts_with('/')) LoadFallbacks();
    return info.get();
  }
  const std::string by_build_id = PathByBuildId(module.build_id);
  std::vector<std::string> paths{module.path, by_build_id};
  if (const std::string& root = options_.sysroot; !root.empty()) {
    paths.insert(paths.begin(), {root + by_build_id, root + module.path, (root + '/').append(module.Name())});
  }
  for (auto path = paths.begin(); path != paths.end() && !info; ++path) info = DebugInfo::Open(*path, module);
  if (!info && options_.debuginfod) info = DebugInfo::Open(FetchDebugFile(module.build_id), module);
  if (!info && module.path.starts_with('/')) LoadFallbacks();
  return info.get();
}

void Symbolizer::LoadFallbacks() {
  for (const auto& load : std::exchange(fallbacks_, {})) load();
}

bool Symbolizer::IsMissing(const Module& module) {
  return InfoOf(module) == nullptr && module.path.starts_with('/') &&
         !remembered_modules_.contains(module.id);
}

const Frames& Symbolizer::Resolve(const Module& module, uint64_t offset) {
  DebugInfo* info = module.id != 0 ? InfoOf(module) : nullptr;
  const auto [entry, is_new] = addresses_.try_emplace({module.id, offset});
  if (!is_new) return entry->second;
  for (Frame& frame : info != nullptr ? info->FramesAt(offset) : std::vector<Frame>(1)) {
    frame.module = module.path;
    frame.offset = offset;
    entry->second.push_back(Keep(std::move(frame)));
  }
  return entry->second;
}

void Symbolizer::Remember(uint64_t module, uint64_t offset, const Frames& frames) {
  remembered_modules_.insert(module);
  addresses_.try_emplace({module, offset}, frames);
}

const Frames& Symbolizer::Resolve(const Definitions& definitions, uint64_t id) {
  static const Frames kNone;
  const Stack* stack = definitions.FindStack(id);
  if (stack == nullptr) return kNone;
  const auto [entry, is_new] = stacks_.try_emplace(id);
  Frames& frames = entry->second;
  for (size_t i = 0; is_new && i < stack->frames.size(); ++i) {
    const StackFrame& frame = stack->frames[i];
    if (frame.IsPython()) {
      const Frame*& known = python_frames_[Mix(Mix(frame.file, frame.function), frame.offset)];
      if (known == nullptr) {
        known = Keep({.function = std::string(definitions.TextOf(frame.function)),
                      .file = std::string(definitions.TextOf(frame.file)),
                      .line = static_cast<uint32_t>(frame.offset),
                      .python = true});
      }
      frames.push_back(known);
    } else {
      const Module* module = definitions.FindModule(frame.module);
      const Frames& native = Resolve(module != nullptr ? *module : Module{}, frame.offset);
      frames.insert(frames.end(), native.begin(), native.end());
    }
  }
  return frames;
}

}  // namespace vramtrace
