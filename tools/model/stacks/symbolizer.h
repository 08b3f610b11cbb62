// Turns a trace's stacks into functions, files and lines. One serves all the processes of a job.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>

#include "collector/format/definitions.h"
#include "tools/model/stacks/frame.h"

namespace vramtrace {

class DebugInfo;

struct SymbolOptions {
  std::string sysroot;  // A copy of the recording machine's files, or a folder that holds its binaries.
  bool debuginfod = false;
  // Source lines in the C library and the interpreter. Where their debug packages are installed, unpacking
  // those takes longer than all the rest of a report.
  bool system_lines = true;
};

class Symbolizer {
 public:
  explicit Symbolizer(SymbolOptions options = {});
  ~Symbolizer();

  // Empty for a stack that is not defined. The frames live as long as the symbolizer.
  const Frames& Resolve(const Definitions& definitions, uint64_t stack);
  const Frames& Resolve(const Module& module, uint64_t offset);

  // Takes an earlier answer for a module and offset, as from a machine that had the binary. It serves only
  // while the binary is absent here.
  void Remember(uint64_t module, uint64_t offset, const Frames& frames);
  // `load` calls Remember. It runs only once a module turns out to be missing.
  void SetFallback(const std::string& source, std::function<void()> load) {
    fallbacks_[source] = std::move(load);
  }
  // Equal frames are kept once, so reading a trace again and again takes no more memory.
  const Frame* Keep(Frame frame);

  // Whether the very file that was recorded, or its debug file, can be found.
  bool HasFile(const Module& module) { return FileOf(module) != nullptr; }
  // Whether the module's file is gone or was rebuilt, and no summary stands in, so that its frames have no
  // names.
  bool IsMissing(const Module& module);
  // Whether the user has asked for symbols that a stored result may lack.
  bool TrustsSummaries() const { return options_.sysroot.empty() && !options_.debuginfod; }

 private:
  DebugInfo* FileOf(const Module& module);
  // The same, but loads the fallbacks if there is none.
  DebugInfo* InfoOf(const Module& module);
  std::unique_ptr<DebugInfo> Open(const Module& module) const;

  SymbolOptions options_;
  std::unordered_map<uint64_t, Frame> frames_;  // By hash.
  std::map<uint64_t, std::unique_ptr<DebugInfo>> modules_;
  std::map<std::pair<uint64_t, uint64_t>, Frames> addresses_;
  std::map<std::pair<uint64_t, uint64_t>, Frames> remembered_;
  IdMap<const Frame*> named_frames_;
  IdMap<const Frames*> native_frames_;  // By the frame's hash. They lie in `addresses_`.
  std::map<uint64_t, Frames> stacks_;
  std::map<std::string, std::function<void()>> fallbacks_;
  IdSet remembered_modules_;
};

}  // namespace vramtrace
