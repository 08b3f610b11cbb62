// Turns a trace's stacks into functions, files and lines. One serves all the processes of a job.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "collector/trace/definitions.h"
#include "tools/analysis/frame.h"

namespace vramtrace {

class DebugInfo;

struct SymbolOptions {
  std::string sysroot;  // A copy of the recording machine's files, or a folder that holds its binaries.
  bool debuginfod = false;
};

class Symbolizer {
 public:
  explicit Symbolizer(SymbolOptions options = {});
  ~Symbolizer();

  // Empty for a stack that is not defined. The frames live as long as the symbolizer.
  const Frames& Resolve(const Definitions& definitions, uint64_t stack);
  const Frames& Resolve(const Module& module, uint64_t offset);

  // Takes an earlier answer for a module and offset, as from a machine that had the binary.
  void Remember(uint64_t module, uint64_t offset, const Frames& frames);
  // `load` calls Remember. It runs only once a module turns out to be missing.
  void AddFallback(std::function<void()> load) { fallbacks_.push_back(std::move(load)); }
  const Frame* Keep(Frame frame) { return &frames_.emplace_back(std::move(frame)); }

  // Whether the module's file is gone or was rebuilt, so that its frames have no names.
  bool IsMissing(const Module& module);
  // Whether the user has asked for symbols that a stored result may lack.
  bool TrustsSummaries() const { return options_.sysroot.empty() && !options_.debuginfod; }

 private:
  DebugInfo* InfoOf(const Module& module);
  void LoadFallbacks();

  SymbolOptions options_;
  std::deque<Frame> frames_;
  std::map<uint64_t, std::unique_ptr<DebugInfo>> modules_;
  std::map<std::pair<uint64_t, uint64_t>, Frames> addresses_;
  IdMap<const Frame*> python_frames_;
  std::map<uint64_t, Frames> stacks_;
  std::vector<std::function<void()>> fallbacks_;
  IdSet remembered_modules_;
};

}  // namespace vramtrace
