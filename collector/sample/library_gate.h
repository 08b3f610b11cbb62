// Our threads call the loader, NVML and CUDA only inside this gate. It shuts around a fork, whose child would
// inherit their locks, and for good at exit, which tears them down.
#pragma once

namespace vramtrace {

class LibraryGate {
 public:
  // Waits out a fork. Passes do not nest.
  LibraryGate();
  ~LibraryGate();
  LibraryGate(const LibraryGate&) = delete;
  LibraryGate& operator=(const LibraryGate&) = delete;

  // False once the gate is closed.
  explicit operator bool() const { return entered_; }

  static void GuardForks();
  // Waits for those inside, but not long: the caller may hold a lock that they need.
  static void Close();

 private:
  bool entered_ = false;
};

}  // namespace vramtrace
