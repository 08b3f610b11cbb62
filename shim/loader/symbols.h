// Finds the functions that our exports stand in front of. It reads the loader's tables instead of calling
// dlsym, which would erase a pending dlerror, take the loader's lock, and miss libraries opened RTLD_LOCAL.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace vramtrace {

// Call from the shim's constructor: the libraries loaded by then are global and stay for ever.
void RememberStartupLibraries() noexcept;

// What a call from `caller`, which may be null, would reach if the shim did not export `name`; or null.
// `home` starts the file name of the library that usually has it.
void* FindHidden(const char* name, const void* caller, std::string_view home) noexcept;

// `name` in the first loaded library whose file name or soname starts with `library`; or null.
void* FindInLibrary(const char* name, std::string_view library) noexcept;

// The first function of that name in the program or any library; or null.
void* FindAnywhere(const char* name) noexcept;

// `name` in the library that holds the code at `address`; or null.
void* FindBeside(const char* name, const void* address) noexcept;

// The path of the library that holds the code at `address`, if its file name or soname starts with `library`.
const char* LibraryAt(const void* address, std::string_view library) noexcept;

// Whether the code at `address` came with the program, so that RTLD_DEFAULT means the same to it as to us.
bool HasOnlyGlobalScope(const void* address) noexcept;

bool IsInShim(const void* address) noexcept;

// dlsym and dlclose as they are without the shim. Any call of them clears a pending dlerror.
using Dlsym = void* (*)(void*, const char*);
Dlsym NextDlsym() noexcept;
[[gnu::always_inline]] inline void* RealDlsym(void* handle, const char* name) {
  return NextDlsym()(handle, name);
}
using Dlclose = int (*)(void*);
Dlclose NextDlclose() noexcept;

// Keeps dlclose from freeing the list of libraries, or unmapping one, while we read it.
class UnloadGuard {
 public:
  UnloadGuard() noexcept;
  ~UnloadGuard();
  UnloadGuard(const UnloadGuard&) = delete;
  UnloadGuard& operator=(const UnloadGuard&) = delete;
};

// Call around each dlclose.
void BeforeUnload() noexcept;
void AfterUnload() noexcept;

// FindHidden with the answers remembered by call site.
class HiddenCache {
 public:
  static void* Find(const char* name, const void* caller, std::string_view home) {
    void* function = Recall(name, caller);
    return function != nullptr ? function : Learn(name, caller, home);
  }

  // Null if it is not remembered.
  static void* Recall(const char* name, const void* caller) {
    const uint64_t key = KeyOf(name, caller);
    // With one place for each key, two busy call sites would share theirs in one process of three.
    for (const uint64_t way : {0, 1}) {
      const Entry& entry = entries_[(key >> (64 - kEntryBits)) ^ way];
      void* function = entry.function.load(std::memory_order_relaxed);
      if (entry.check.load(std::memory_order_relaxed) == CheckOf(key, function)) [[likely]]
        return function;
    }
    return nullptr;
  }
  static void* Learn(const char* name, const void* caller, std::string_view home) noexcept;

  // For any other fact about the code at `caller`. It is forgotten when a library is unloaded.
  static void Remember(const char* name, const void* caller, void* answer) {
    Store(KeyOf(name, caller), answer);
  }

  static void Forget() { ++unloads_; }

 private:
  struct Entry {
    std::atomic<void*> function;
    std::atomic<uint64_t> check;
  };

  static void Store(uint64_t key, void* function) noexcept;
  // The key changes with each unloading.
  static uint64_t KeyOf(const char* name, const void* caller) {
    const uint64_t place =
        reinterpret_cast<uintptr_t>(caller) + (unloads_.load(std::memory_order_acquire) << 48);
    return place * 0x9e3779b97f4a7c15 + reinterpret_cast<uintptr_t>(name) * 0xd6e8feb86659fd93;
  }
  // It depends on the function, so two words of different writers never pass for one entry.
  static uint64_t CheckOf(uint64_t key, void* function) {
    return key ^ reinterpret_cast<uintptr_t>(function);
  }

  static constexpr int kEntryBits = 12;
  static inline constinit Entry entries_[1 << kEntryBits]{};
  static inline constinit std::atomic<uint64_t> unloads_{0};
};

}  // namespace vramtrace
