// Keeps fork() from copying a lock that we hold. glibc does not reset dl_iterate_phdr's lock in a child, nor
// libunwind its own, so the child would hang at its first dlopen or exception.
#pragma once

namespace vramtrace {

// Spans a call that may take such a lock. Neither it nor fork() waits for the other beyond a short limit.
class ForkGate {
 public:
  static void Install();

  ForkGate();
  ~ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
};

}  // namespace vramtrace
