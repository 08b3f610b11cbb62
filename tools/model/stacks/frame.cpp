#include "tools/model/stacks/frame.h"

#include <fmt/format.h>

#include <algorithm>

namespace vramtrace {
namespace {

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(), [&](auto prefix) { return text.starts_with(prefix); });
}

bool HasAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](auto part) { return text.find(part) != std::string::npos; });
}

// The script that pip writes for a package's command, as bin/vllm.
bool IsLauncher(const Frame& frame) {
  const std::string_view name = FileName(frame.file);
  return !name.ends_with(".py") &&
         std::string_view(frame.file).substr(0, frame.file.size() - name.size()).ends_with("/bin/");
}

// What torch.compile writes into its cache.
bool IsGenerated(const Frame& frame) { return HasAny(frame.file, {"/torchinductor_"}); }

// A snapshot does not say which library a native frame is in, so PyTorch's and the system's go by their
// names. A backward pass has no line of the program's own there, and its node is the nearest thing to one.
bool IsPlumbingByName(const Frame& frame) {
  const std::string_view name = std::string_view(frame.function).substr(0, frame.function.find('('));
  if (name.starts_with("torch::autograd::") && name.ends_with("::apply")) return false;
  return HasAny(name, {"at::", "c10::", "c10d::", "torch::", "std::"}) ||
         StartsWithAny(name, {"_", "??", "pthread_", "start_thread", "clone", "execute_native_thread"}) ||
         HasAny(frame.file, {"/libc10", "/libtorch", "/libcuda"});
}

// Without debug information, what is compiled from these headers into the program has only its name.
bool IsOfAllocatorTemplate(const Frame& frame) {
  std::string_view name = std::string_view(frame.function).substr(0, frame.function.find_first_of("<("));
  name.remove_prefix(name.rfind(' ') + 1);  // A template's name begins with its result.
  return StartsWithAny(name, {"rmm::", "thrust::", "cuda::", "cub::", "vramtrace_heap_"});
}

bool LooksLikePlumbing(const Frame& frame) {
  if (frame.python)
    return IsStandardPython(frame.file) || !PackageOf(frame.file).empty() || IsLauncher(frame) ||
           IsGenerated(frame);
  if (frame.module.empty() && IsPlumbingByName(frame)) return true;
  const std::string_view module = FileName(frame.module);
  return IsSystemModule(module) ||
         StartsWithAny(module, {"libcuda.", "libcudart", "libc10", "libtorch", "librmm", "libggml"}) ||
         IsOfAllocatorTemplate(frame) ||
         HasAny(frame.file, {"/include/c++/", "/include/cuda_runtime", "/include/thrust/", "/include/cccl/",
                             "/include/rmm/", "/include/rapids/"}) ||
         frame.function == "_start";
}

bool IsPlumbing(const Frame& frame) {
  if (!frame.is_plumbing) frame.is_plumbing = LooksLikePlumbing(frame);
  return *frame.is_plumbing;
}

// As most native frames of a snapshot.
bool HasOnlyAName(const Frame& frame) {
  return !frame.python && frame.module.empty() && frame.line == 0 && !frame.function.empty();
}

// A runtime linked into the program has no module of its own, so it is known by the function that was called.
bool IsRuntimeEntry(const Frame& frame) {
  if (frame.python || !frame.function.starts_with("cuda")) return false;  // Nearly all frames, quickly.
  return StartsWithAny(frame.function, {"cudaMalloc", "cudaHostAlloc", "cudaHostRegister"});
}

}  // namespace

std::string_view FileName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsSystemModule(std::string_view file_name) {
  return StartsWithAny(file_name, {"libpython", "python3", "libffi", "_ctypes", "libc.so", "libc-",
                                   "libpthread", "ld-linux", "libstdc++", "libgcc_s"});
}

std::string_view PackageOf(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    const size_t at = path.rfind(folder);
    if (at == std::string_view::npos) continue;
    path.remove_prefix(at + folder.size());
    return path.substr(0, path.find_first_of("/."));
  }
  return {};
}

bool IsStandardPython(std::string_view path) {
  return path.starts_with("<frozen ") || path.ends_with("/vramtrace/python/sitecustomize.py") ||
         (HasAny(path, {"/lib/python3.", "/lib64/python3.", "/Lib/"}) && PackageOf(path).empty());
}

Frames OwnFrames(const Frames& stack) {
  const auto entry =
      std::find_if(stack.begin(), stack.end(), [](const Frame* frame) { return IsRuntimeEntry(*frame); });
  const auto first = entry != stack.end() && (*entry)->line == 0 ? entry + 1 : stack.begin();
  // multiprocessing starts a worker with a command of its own, which is all that lies outside this frame.
  const auto last = std::find_if(first, stack.end(), [](const Frame* frame) {
    return frame->function == "spawn_main" && frame->file.ends_with("/multiprocessing/spawn.py");
  });
  using Test = bool (*)(const Frame&);
  constexpr Test kBestFirst[] = {
      [](const Frame& frame) { return frame.python && !IsPlumbing(frame); },
      [](const Frame& frame) {
        return frame.python && !IsStandardPython(frame.file) && PackageOf(frame.file) != "torch";
      },
      [](const Frame& frame) { return frame.python; },
      [](const Frame& frame) { return !IsPlumbing(frame); },
      // Between nodes, as when a bias's gradient is summed.
      [](const Frame& frame) {
        return HasOnlyAName(frame) && HasAny(frame.function, {"Engine::evaluate_function"});
      },
  };
  for (const Test test : kBestFirst) {
    Frames own;
    own.reserve(stack.size());
    std::copy_if(first, last, std::back_inserter(own), [&](const Frame* frame) { return test(*frame); });
    if (!own.empty()) return own;
  }
  return stack;
}

const Frame* PackageFrame(const Frames& stack) {
  if (std::ranges::none_of(stack, &Frame::python)) return nullptr;
  const Frame* own = OwnFrames(stack).front();
  bool is_in_module = false;
  for (const Frame* frame : stack) {
    if (frame == own) break;
    const std::string_view package = frame->python ? PackageOf(frame->file) : "";
    is_in_module = is_in_module || frame->function == "_call_impl";
    if (package.empty() || frame->function.starts_with('<') || HasAny(frame->function, {"wrap", "decorat"}))
      continue;
    if (package != "torch" ||
        (!is_in_module && HasAny(frame->file, {"/torch/optim/", "/torch/serialization.py",
                                               "/torch/distributed/", "/torch/nn/parallel/"})))
      return frame;
  }
  return nullptr;
}

std::string PlaceOf(const Frame& frame) {
  if (HasOnlyAName(frame)) {
    std::string_view name = frame.function;
    if (!name.starts_with("torch::autograd::")) return frame.function;
    name = name.substr(0, name.find('('));
    // The class and its method say all.
    return std::string(name.substr(name.rfind("::", name.rfind("::") - 1) + 2));
  }
  if (!frame.file.empty()) {
    return std::string(FileName(frame.file)) + (frame.line != 0 ? ':' + std::to_string(frame.line) : "");
  }
  return fmt::format("{}{}{:#x}", FileName(frame.module), frame.module.empty() ? "" : "+", frame.offset);
}

std::string Describe(const Frame& frame) {
  return frame.function.empty() || HasOnlyAName(frame) ? PlaceOf(frame)
                                                       : PlaceOf(frame) + ' ' + frame.function;
}

Frames FromSiteOutward(const Frames& stack) {
  Frames own = OwnFrames(stack);
  const auto with_line =
      std::find_if(own.begin(), own.end(), [](const Frame* frame) { return frame->line != 0; });
  if (with_line != own.end()) own.erase(own.begin(), with_line);
  return own;
}

std::string SiteOf(const Frames& stack) {
  return stack.empty() ? "(no stack)" : Describe(*FromSiteOutward(stack).front());
}

std::string ShortLibraryName(std::string_view path) {
  const std::string_view name = FileName(path);
  if (!name.starts_with("lib") && !PackageOf(path).empty()) return std::string(PackageOf(path));
  return std::string(name.substr(0, std::min(name.find(".so"), name.find(".cpython-"))));
}

}  // namespace vramtrace
