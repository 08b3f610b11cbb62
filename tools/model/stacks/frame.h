// Stacks as people read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace vramtrace {

// An empty text and a line of 0 are unknown.
struct Frame {
  std::string function;
  std::string file;
  uint32_t line = 0;
  std::string module;
  uint64_t offset = 0;
  bool python = false;
  bool inlined = false;  // Into the frame after it.
  // Kept from the first time that it is worked out, since a frame can be in any number of stacks.
  mutable std::optional<bool> is_plumbing;
  auto Wire() { return std::tie(function, file, line, module, offset, python, inlined); }
};

// Innermost first. The frames belong to the Symbolizer.
using Frames = std::vector<const Frame*>;

// The frames that the program's author wrote, or failing those the nearest to them: without the interpreter,
// installed packages, allocators and CUDA itself. Never empty unless `stack` is.
Frames OwnFrames(const Frames& stack);
// Those of them from the site outward. The site is the first that has a line, if any has.
Frames FromSiteOutward(const Frames& stack);

// Where an installed package made the request, inside the innermost own frame. Null if no package did, or
// only PyTorch's layers and operators, which say nothing that the caller's line does not.
const Frame* PackageFrame(const Frames& stack);

// "train.py:141", "libnccl.so.2+0x1a2b3" or, with the function, "train.py:141 train_step".
std::string PlaceOf(const Frame& frame);
std::string Describe(const Frame& frame);

// The line that a report leads with.
std::string SiteOf(const Frames& stack);

std::string_view FileName(std::string_view path);
// The C and C++ libraries and the interpreter, whose frames are never a site.
bool IsSystemModule(std::string_view file_name);
// The installed Python package that a file belongs to, or nothing.
std::string_view PackageOf(std::string_view path);
// Whether a Python file is the interpreter's own, or our start-up module.
bool IsStandardPython(std::string_view path);
// "/usr/lib/libnccl.so.2" gives "libnccl". An extension module, whose own name is often just "_C", gives its
// package.
std::string ShortLibraryName(std::string_view path);

}  // namespace vramtrace
