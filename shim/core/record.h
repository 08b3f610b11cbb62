// The one way that events get recorded, and the few words by which a thread's hooks tell each other what they
// have done.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "collector/base/arithmetic.h"
#include "collector/format/event.h"
#include "collector/record/thread_clock.h"

namespace vramtrace {

struct Session;
class ThreadRecorder;

// Only a few words live in TLS, since a thread's stack pays for them.
struct ThreadSlots {
  ThreadRecorder* recorder = nullptr;
  ThreadClock clock;
  uint64_t pending_free = 0;       // An outer hook has already recorded the free of this, less 1.
  uint64_t identified_stream = 0;  // The last whose id it asked for, as RMM's pool does for each request.
  uint32_t recorded_spaces = 0;    // What inner hooks have dealt with since an outer one began.
  uint16_t runtime_api = 0;        // The runtime call that the driver calls now belong to.
  uint16_t failed_calls = 0;       // An outer hook sees by these two that an inner one has recorded its call.
  uint16_t graph_launches = 0;
  uint16_t acquisitions = 0;  // Counts its requests of the driver, the latest of which was for this device.
  int16_t latest_device = 0;
  HeapId asking_heap = kNoHeap;  // The heap that it is inside of, whose arenas it therefore asks for.
  bool asker_aborts = false;     // That heap will neither retry a failure nor report it.
  bool admitted = false;         // An outer hook has already asked the limit.
  bool failing = false;          // Its last allocation ran out of memory.
  bool busy = false;             // Inside our own code, which a signal handler could re-enter.
  bool starting = false;         // Inside StartSession.
  bool is_worker = false;        // It works for threads that wait for it: see waiting_callers.h.
};
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadSlots this_thread;

// For Event::duration_us. A start of 0 is unknown.
inline uint32_t ElapsedUs(uint64_t start_us, uint64_t end_us) {
  return start_us == 0
             ? 0
             : static_cast<uint32_t>(std::min<uint64_t>(SaturatingSub(end_us, start_us), UINT32_MAX));
}

enum class Detail : uint8_t { kBare, kRange, kRangeAndStack };

// Adds the thread, the sequence number, the time if it has none, and `detail`; then publishes the event.
// An event that cannot be published is counted as dropped.
void Record(Session& session, Event& event, Detail detail) noexcept;
// The event's `context` then names the text, unless that is empty.
void RecordWithText(Session& session, Event& event, Detail detail, std::string_view text) noexcept;
// For a request that ran out of memory. Adds the free memory of that moment, and says so on stderr. The
// program may be about to die, so this also waits a little for the trace to be written. `asker`
// stands in that line for the name of the function.
void RecordFailure(Session& session, Event failure, std::string_view asker = {}) noexcept;
void Define(Session& session, std::string_view records) noexcept;

}  // namespace vramtrace
