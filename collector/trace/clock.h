#pragma once

#include <cstdint>
#include <ctime>

namespace vramtrace {

inline uint64_t ClockUs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000 + static_cast<uint32_t>(now.tv_nsec) / 1000;
}

inline uint64_t NowUs() { return ClockUs(CLOCK_MONOTONIC); }
inline uint64_t WallUs() { return ClockUs(CLOCK_REALTIME); }

}  // namespace vramtrace
