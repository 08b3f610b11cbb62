// NVTX's handles and ids: domains, registered strings, and ranges that one thread starts and another may end.
// All of it is lock-free and of a fixed size.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace vramtrace {

// Longer names are cut, between two characters.
inline constexpr size_t kMaxNameBytes = 16 << 10;
std::string_view ClippedName(const char* name);
void AssignUtf8(const wchar_t* name, std::string& text);

// The one lasting copy of `name`. Once too many are kept, every new name gets the same stand-in.
const std::string* Intern(std::string_view name);

// For the handles that a chained tool makes.
void RememberForeignHandle(const void* handle, const std::string* name);
const std::string* NameOfForeignHandle(const void* handle);

class StartedRanges {
 public:
  static uint64_t NewId();
  static void Start(uint64_t id);
  static void End(uint64_t id);
  // 0 while it is open.
  static uint64_t EndTimeUs(uint64_t id);
  // Changes whenever one ends, so that their owners need not ask about each.
  static uint64_t Ends() { return ends_.load(std::memory_order_acquire); }

 private:
  static inline constinit std::atomic<uint64_t> ends_{0};
};

}  // namespace vramtrace
