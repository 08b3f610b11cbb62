#include "tools/model/stacks/symbolizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "collector/base/hash.h"
#include "tools/model/stacks/debug_info.h"

namespace vramtrace {
namespace {

std::string PathByBuildId(const std::string& build_id) {
  std::string digits;
  for (const char byte : build_id) digits += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return digits.size() < 4 ? "" : "/usr/lib/debug/.build-id/" + digits.insert(2, "/") + ".debug";
}

}  // namespace

Symbolizer::Symbolizer(SymbolOptions options) : options_(std::move(options)) {
  // libdw would otherwise send build ids to whatever servers the environment names.
  if (!options_.debuginfod) unsetenv("DEBUGINFOD_URLS");
}

Symbolizer::~Symbolizer() = default;

const Frame* Symbolizer::Keep(Frame frame) {
  uint64_t hash = Mix(Mix(frame.offset, frame.line), (frame.python ? 2 : 0) + (frame.inlined ? 1 : 0));
  for (const std::string* text : {&frame.function, &frame.file, &frame.module})
    hash = Mix(hash, HashBytes(*text));
  return &frames_.try_emplace(hash, std::move(frame)).first->second;
}

std::unique_ptr<DebugInfo> Symbolizer::Open(const Module& module) const {
  const std::string by_build_id = PathByBuildId(module.build_id);
  std::vector<std::string> paths{module.path, by_build_id};
  if (const std::string& root = options_.sysroot; !root.empty()) {
    paths.insert(paths.begin(), {root + by_build_id, root + module.path, (root + '/').append(module.Name())});
  }
  for (const std::string& path : paths) {
    if (auto info = DebugInfo::Open(path, module)) return info;
  }
  return options_.debuginfod ? DebugInfo::Open(FetchDebugFile(module.build_id), module) : nullptr;
}

DebugInfo* Symbolizer::FileOf(const Module& module) {
  const auto [entry, is_new] = modules_.try_emplace(module.id);
  if (is_new) entry->second = Open(module);
  return entry->second.get();
}

DebugInfo* Symbolizer::InfoOf(const Module& module) {
  DebugInfo* info = FileOf(module);
  // Also for a module that was missing before, since summaries may have been offered since.
  if (info == nullptr && module.path.starts_with('/')) {
    for (const auto& [source, load] : std::exchange(fallbacks_, {})) load();
  }
  return info;
}

bool Symbolizer::IsMissing(const Module& module) {
  return InfoOf(module) == nullptr && module.path.starts_with('/') &&
         !remembered_modules_.contains(module.id);
}

const Frames& Symbolizer::Resolve(const Module& module, uint64_t offset) {
  DebugInfo* info = module.id != 0 ? InfoOf(module) : nullptr;
  if (info == nullptr) {
    if (const auto known = remembered_.find({module.id, offset}); known != remembered_.end())
      return known->second;
  }
  const auto [entry, is_new] = addresses_.try_emplace({module.id, offset});
  if (!is_new) return entry->second;
  const bool with_lines = options_.system_lines || !IsSystemModule(module.Name());
  for (Frame& frame : info != nullptr ? info->FramesAt(offset, with_lines) : std::vector<Frame>(1)) {
    frame.module = module.path;
    frame.offset = offset;
    entry->second.push_back(Keep(std::move(frame)));
  }
  return entry->second;
}

void Symbolizer::Remember(uint64_t module, uint64_t offset, const Frames& frames) {
  remembered_modules_.insert(module);
  // One summary's blank must not keep out another's answer.
  const auto tells = [](const Frame* frame) { return !frame->function.empty() || !frame->file.empty(); };
  if (std::any_of(frames.begin(), frames.end(), tells)) remembered_.try_emplace({module, offset}, frames);
}

const Frames& Symbolizer::Resolve(const Definitions& definitions, uint64_t id) {
  static const Frames kNone;
  const Stack* stack = definitions.FindStack(id);
  if (stack == nullptr) return kNone;
  const auto [entry, is_new] = stacks_.try_emplace(id);
  Frames& frames = entry->second;
  if (!is_new) return frames;
  frames.reserve(stack->frames.size());
  for (const StackFrame& frame : definitions.FramesOf(*stack)) {
    if (frame.HasName()) {
      const Frame*& known = named_frames_[frame.Hash()];
      if (known == nullptr) {
        known = Keep({.function = std::string(definitions.TextOf(frame.function)),
                      .file = std::string(definitions.TextOf(frame.file)),
                      .line = static_cast<uint32_t>(frame.offset),
                      .python = frame.IsPython()});
      }
      frames.push_back(known);
    } else if (const auto known = native_frames_.find(frame.Hash()); known != native_frames_.end()) {
      frames.insert(frames.end(), known->second->begin(), known->second->end());
    } else {
      const Module* module = definitions.FindModule(frame.module);
      const Frames& native = Resolve(module != nullptr ? *module : Module{}, frame.offset);
      // For a missing file, a summary may yet bring a better answer.
      if (module != nullptr && HasFile(*module)) native_frames_.Add(frame.Hash(), &native);
      frames.insert(frames.end(), native.begin(), native.end());
    }
  }
  return frames;
}

}  // namespace vramtrace
