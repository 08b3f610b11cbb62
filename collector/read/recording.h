// Reads what one process recorded: its segments, then what is left in its rings.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "collector/format/layout.h"
#include "collector/ledger/ledger.h"

namespace vramtrace {

// Nothing readable. The message is one line for the user.
class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Recording;
class ReplayObserver;

// Where one process's recording is.
struct ProcessSource {
  ProcessFolder folder;
  std::string only_segment;  // Empty: the whole folder.
  // Added to every wall-clock time that is read, if the machine's clock stepped after the process began.
  int64_t clock_shift_us = 0;
  // For a trace that lies in no file, what stands in for ReadRecording.
  std::function<Recording(const ProcessSource&, ReplayObserver*)> feed;
};

// Takes a trace folder, a folder of those, one process's folder or one segment. Throws TraceError.
std::vector<ProcessSource> FindProcesses(const std::string& path);

enum class Status : uint8_t { kRunning, kCompleted, kInterrupted, kIncomplete, kImported };
std::string_view StatusName(Status status);

// One process as it was read: all that was intact is in `ledger`, and `problems` names the rest.
struct Recording {
  ProcessSource source;
  ProcessInfo info;
  ProcessState state;
  Progress progress;  // The latest.
  Status status = Status::kInterrupted;
  bool exact = true;
  uint64_t lost_events = 0;
  std::vector<Note> problems;  // What could not be read, or was never written.
  uint64_t segments = 0;
  uint64_t segment_bytes = 0;
  uint64_t ring_events = 0;
  bool rings_whole = true;  // None is missing or damaged.
  std::unique_ptr<Ledger> ledger = std::make_unique<Ledger>();

  uint64_t WallUs(uint64_t time_us) const { return time_us - info.start_us + info.start_wall_us; }
  // The last sign of life.
  uint64_t EndUs() const {
    const uint64_t heartbeat_us = source.only_segment.empty() ? state.heartbeat_us : 0;
    return std::max({info.start_us, ledger->state().counters.last_us, heartbeat_us});
  }
};

// Which of the releases that failed a replay leaves out. Any other takes effect, until its cancellation.
enum class HiddenReleases : uint8_t { kNone, kOfContexts, kAll };

// Follows a reader through a recording, in order.
class ReplayObserver {
 public:
  virtual ~ReplayObserver() = default;
  // Whether to replay every retained event. Otherwise reading starts at the newest checkpoint.
  virtual bool WantsAllEvents() const { return true; }
  // It has no use for that many of the process's first events, so the segments that hold no others go unread.
  virtual uint64_t UnwantedEvents() const { return 0; }
  // Hiding any costs a second decoding of the events.
  virtual HiddenReleases Hides() const {
    return WantsAllEvents() ? HiddenReleases::kAll : HiddenReleases::kNone;
  }
  // Whether it copies the names of every site that it meets, which the reading allowance must then cover.
  virtual bool KeepsNamesOfSites() const { return false; }
  // Whether the sites' visits are kept up. Growth, steps and a script's name are worked out from them.
  virtual bool CountsVisits() const { return true; }
  virtual BlockListener* Listener() { return nullptr; }
  // Asked before each event. From the first true on, the ledger stays as it is.
  virtual bool StopsBefore(const Recording&, const Event&) { return false; }
  // The ledger jumped to a checkpoint: at the start, and after events that are pruned or lost.
  virtual void OnRestore(const Recording&) {}
  // The ledger has applied the event.
  virtual void OnEvent(const Recording&, const Event&) {}
  // Some of the rings' remains, as they would stand in a packet; Recording::progress would close it.
  virtual void OnRingBatch(const Recording&, std::string_view /*definitions*/, std::span<const Event>) {}
  virtual void OnSegmentRead(uint64_t /*bytes*/) {}
};

// Gives all that is intact, and lists the rest in `problems`. Throws TraceError if nothing is.
Recording ReadRecording(const ProcessSource& source, ReplayObserver* observer = nullptr);

}  // namespace vramtrace
