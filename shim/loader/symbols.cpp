#include "shim/loader/symbols.h"

#include <link.h>
#include <pthread.h>

#include "shim/loader/gate.h"
#include "shim/loader/library.h"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _etext[];

namespace vramtrace {
namespace {

constinit std::atomic<const link_map*> last_startup_library{nullptr};
constinit BoundedExclusion unload_gate;
[[gnu::tls_model("initial-exec")]] constinit thread_local int own_unloads = 0;

// Linkers put the dynamic table after the code, so the nearest one above an address is its library's.
const link_map* MapAt(const void* address) {
  const link_map* nearest = nullptr;
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    if (map->l_addr <= reinterpret_cast<uintptr_t>(address) && address < map->l_ld &&
        (nearest == nullptr || map->l_ld < nearest->l_ld)) {
      nearest = map;
    }
  }
  return nearest;
}

// Searches the libraries after `after`, up to and including `last`.
template <class Predicate>
void* FindAmong(const char* name, const link_map* after, const link_map* last, Predicate&& accepts) {
  for (const link_map* map = after != nullptr && after != last ? after->l_next : nullptr; map != nullptr;
       map = map == last ? nullptr : map->l_next) {
    if (map->l_ld == _DYNAMIC) continue;
    const Library library(map);
    void* function = library.Find(name);
    if (function != nullptr && accepts(library)) return function;
  }
  return nullptr;
}

// Found on first use, since other libraries' constructors may call us before ours has run.
template <class Function>
Function NextOfLoader(const char* name) {
  static constinit std::atomic<Function> cached{nullptr};
  if (const Function function = cached.load(std::memory_order_relaxed)) return function;
  constexpr std::string_view kLibc = "libc.so";
  void* found = FindHidden(name, nullptr, kLibc);
  if (found == nullptr) found = FindInLibrary(name, "libdl.so");
  return cached = reinterpret_cast<Function>(found);
}

}  // namespace

Dlsym NextDlsym() noexcept { return NextOfLoader<Dlsym>("dlsym"); }
Dlclose NextDlclose() noexcept { return NextOfLoader<Dlclose>("dlclose"); }

void RememberStartupLibraries() noexcept {
  const link_map* last = _r_debug.r_map;
  while (last != nullptr && last->l_next != nullptr) last = last->l_next;
  last_startup_library = last;
  // The threads that these count do not come along, and a child would wait for them at every look-up.
  pthread_atfork(nullptr, nullptr, [] {
    unload_gate.inside = 0;
    unload_gate.closers = own_unloads;
  });
}

void* FindHidden(const char* name, const void* caller, std::string_view home) noexcept {
  const auto any = [](const Library&) { return true; };
  const link_map* shim = ShimMap();
  if (caller == nullptr) {
    if (void* function = FindAmong(name, shim, last_startup_library, any)) return function;
    // A shim that was not preloaded comes after the C library.
    return FindInLibrary(name, home);
  }
  const UnloadGuard guard;
  const link_map* caller_map = MapAt(caller);
  const Library client(caller_map != nullptr ? caller_map : _r_debug.r_map);
  // Symbol versions bind a client of one runtime to that one, whichever other is global.
  const bool has_own = client.NeedsAny([&](std::string_view needed) { return needed.starts_with(home); });
  const auto fits = [&](const Library& library) {
    return !has_own || !library.IsNamed(home) || client.Needs(library);
  };
  if (void* function = FindAmong(name, shim, last_startup_library, fits)) return function;

  // An interposer ahead of us that calls on must not be handed itself.
  bool client_is_after_shim = false;
  for (const link_map* map = shim; map != nullptr && !client_is_after_shim; map = map->l_next) {
    client_is_after_shim = map == caller_map && map != shim;
  }
  if (void* function = client_is_after_shim ? client.Find(name) : nullptr) return function;
  if (void* function =
          FindAmong(name, shim, nullptr, [&](const Library& other) { return client.Needs(other); })) {
    return function;
  }
  return FindAmong(name, shim, nullptr, [&](const Library& other) { return other.IsNamed(home); });
}

void* HiddenCache::Learn(const char* name, const void* caller, std::string_view home) noexcept {
  // Taken first, so that an answer found during an unloading is not believed after it.
  const uint64_t key = KeyOf(name, caller);
  void* function = FindHidden(name, caller, home);
  if (function != nullptr) Store(key, function);
  return function;
}

void HiddenCache::Store(uint64_t key, void* function) noexcept {
  const uint64_t index = key >> (64 - kEntryBits);
  void* older_function = entries_[index].function.exchange(function, std::memory_order_relaxed);
  const uint64_t older_check =
      entries_[index].check.exchange(CheckOf(key, function), std::memory_order_relaxed);
  if (older_function == nullptr) return;
  entries_[index ^ 1].function.store(older_function, std::memory_order_relaxed);
  entries_[index ^ 1].check.store(older_check, std::memory_order_relaxed);
}

void* FindBeside(const char* name, const void* address) noexcept {
  const UnloadGuard guard;
  const link_map* map = MapAt(address);
  return map != nullptr ? Library(map).Find(name) : nullptr;
}

void* FindInLibrary(const char* name, std::string_view library) noexcept {
  const UnloadGuard guard;
  return FindAmong(name, _r_debug.r_map, nullptr,
                   [&](const Library& other) { return other.IsNamed(library); });
}

void* FindAnywhere(const char* name) noexcept {
  void* function = Library(_r_debug.r_map).Find(name);
  return function != nullptr ? function : FindInLibrary(name, "");
}

const char* LibraryAt(const void* address, std::string_view library) noexcept {
  const UnloadGuard guard;
  const link_map* map = MapAt(address);
  return map != nullptr && Library(map).IsNamed(library) ? map->l_name : nullptr;
}

bool HasOnlyGlobalScope(const void* address) noexcept {
  const UnloadGuard guard;
  const link_map* wanted = MapAt(address);
  const link_map* last = last_startup_library;
  for (const link_map* map = last; map != nullptr; map = map->l_prev) {
    if (map == wanted) return true;
  }
  return false;
}

bool IsInShim(const void* address) noexcept { return address >= __ehdr_start && address < _etext; }

UnloadGuard::UnloadGuard() noexcept { unload_gate.Enter(own_unloads != 0 ? 0 : 1); }
UnloadGuard::~UnloadGuard() { unload_gate.Leave(); }

void BeforeUnload() noexcept {
  ++own_unloads;
  unload_gate.Close();
}

void AfterUnload() noexcept {
  HiddenCache::Forget();
  unload_gate.Open();
  --own_unloads;
}

}  // namespace vramtrace
