#include "collector/read/recording.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "collector/base/arithmetic.h"
#include "collector/base/files.h"
#include "collector/format/event_codec.h"
#include "collector/format/liveness.h"
#include "collector/format/ring_remains.h"
#include "collector/format/segment_file.h"
#include "collector/ledger/checkpoint.h"
#include "collector/read/cancelled_releases.h"
#include "collector/read/format1.h"
#include "collector/read/read_budget.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxProblems = 32;
constexpr size_t kEventsPerRingBatch = 16'384;
constexpr int kListingsOfLiveTrace = 64;

[[noreturn]] void RefuseNewer(const std::string& path) {
  throw TraceError(path + ": written in a newer format than this vramtrace reads; upgrade vramtrace");
}

class Reader {
 public:
  Reader(const ProcessSource& source, ReplayObserver* observer)
      : observer_(observer),
        budget_(*recording_.ledger, recording_.info,
                source.only_segment.empty() ? source.folder.path() : source.only_segment) {
    recording_.source = source;
    if (observer == nullptr) return;
    recording_.ledger->set_listener(observer->Listener());
    if (!observer->CountsVisits()) recording_.ledger->IgnoreVisits();
    hidden_ = observer->Hides();
  }

  Recording Read(bool from_newest_checkpoint) {
    const ProcessSource& source = recording_.source;
    const bool whole_folder = source.only_segment.empty();
    process_ = source.folder.ReadProcessFile();
    if (process_) {
      running_ = IsRunning(source.folder, *process_);
      // It may have ended since its file was read.
      if (auto again = running_ ? std::nullopt : source.folder.ReadProcessFile()) process_ = std::move(again);
      SetInfo(process_->info);
    }
    if (whole_folder) remains_ = CopyRings(source.folder, running_);
    if (remains_.too_new) RefuseNewer(source.folder.path());
    LookAhead(remains_);

    if (const std::unique_ptr<SegmentFile> newest = LoadNewestSegment()) {
      LookAhead(*newest);
      if (!from_newest_checkpoint || !SkipOlderSegments(*newest)) ReadOlderSegments();
      ReadSegment(*newest, true);
    }
    if (!read_a_packet_ && (!whole_folder || !process_)) RefuseUnreadable();
    if (whole_folder) {
      if (!skipped_older_) CheckForMissingSegments();
      ReadRings();
    }
    Conclude();
    recording_.ledger->CompleteIncidents();
    budget_.CountReport();
    recording_.ledger->set_listener(nullptr);
    return std::move(recording_);
  }

 private:
  struct Gap {
    uint64_t first_segment;
    uint64_t next_segment;
    uint64_t events;
  };

  // Before the others, since a running process may prune it while they are replayed.
  std::unique_ptr<SegmentFile> LoadNewestSegment() {
    const ProcessSource& source = recording_.source;
    if (!source.only_segment.empty())
      return std::make_unique<SegmentFile>(NumberedFile{0, source.only_segment});
    for (int listing = 0; listing < (running_ ? kListingsOfLiveTrace : 1); ++listing) {
      for (older_ = source.folder.Segments(); !older_.empty();) {
        auto newest = std::make_unique<SegmentFile>(older_.back());
        older_.pop_back();
        if (!running_) return newest;
        if (newest->error == ENOENT) break;
        // Until its checkpoint is whole, the segment before it has everything.
        if (newest->checkpoint_packets != 0 || newest->IsDamaged()) return newest;
      }
    }
    return nullptr;
  }

  // Only for a trace with nothing wrong: counting what is lost takes the full replay.
  bool SkipOlderSegments(const SegmentFile& newest) {
    const std::optional<Progress> end = newest.LastProgress();
    if (newest.checkpoint_packets == 0 || newest.IsDamaged() || !end) return false;
    uint64_t bytes = 0;
    uint64_t retained = 1;
    for (const NumberedFile& file : older_) {
      const SegmentFile older(file);
      if (running_ && older.error == ENOENT) continue;
      if (older.IsDamaged() || older.IsTorn() || !older.LastProgress().value_or(Progress{}).ends_segment)
        return false;
      bytes += older.bytes.size();
      retained += file.number >= end->first_segment ? 1 : 0;
    }
    if (!running_ && end->first_segment + retained <= end->segment) return false;
    recording_.segments = older_.size();
    recording_.segment_bytes = bytes;
    return skipped_older_ = true;
  }

  template <class Events>
  void LookAhead(const Events& events) {
    if (hidden_ != HiddenReleases::kNone && !stopped_) cancelled_.Scan(events);
  }

  // A release at the end of one segment may be cancelled in the next.
  void ReadOlderSegments() {
    const uint64_t unwanted = observer_ != nullptr ? observer_->UnwantedEvents() : 0;
    const auto is_unwanted = [&](const NumberedFile& file) {
      return SegmentFile(file).LastProgress().value_or(Progress{}).events <= unwanted;
    };
    if (unwanted != 0)
      older_.erase(older_.begin(), std::find_if(older_.rbegin(), older_.rend(), is_unwanted).base());
    std::unique_ptr<SegmentFile> previous;
    for (const NumberedFile& file : older_) {
      auto segment = std::make_unique<SegmentFile>(file);
      LookAhead(*segment);
      if (previous) ReadSegment(*previous, false);
      previous = std::move(segment);
    }
    if (previous) ReadSegment(*previous, false);
  }

  void ReadSegment(const SegmentFile& segment, bool is_last) {
    if (segment.header == HeaderCheck::kTooNew) RefuseNewer(segment.file.path);
    if (segment.error == ENOENT && running_) return;
    first_error_ = first_error_ != 0 ? first_error_ : segment.error;
    // Its own Process record may be in a damaged packet.
    if (!process_ && !read_a_packet_ && segment.header == HeaderCheck::kGood && !segment.scan.packets.empty())
      std::memcpy(&recording_.info.format, &segment.bytes[offsetof(FileHeader, version)], sizeof(uint32_t));
    ++recording_.segments;
    budget_.Credit(segment);
    recording_.segment_bytes += segment.bytes.size();
    if (segment.error != 0) {
      Damage(segment.Name() + " cannot be read: " + ErrorText(segment.error));
    } else if (segment.IsDamaged()) {
      Damage(segment.Name() + " is damaged; what is intact in it was read");
    } else if (segment.IsTorn() && !is_last) {
      Damage(segment.Name() + " is cut short");
    }
    last_is_torn_ = segment.IsTorn();

    const std::span<const StoredPacket> packets = segment.scan.packets;
    size_t next = segment.checkpoint_packets;
    if (next != 0 && !Try(segment, [&] { ReadCheckpoint(packets.first(next)); })) next = 0;
    for (const StoredPacket& packet : packets.subspan(next)) Try(segment, [&] { ReadPacket(packet); });
    if (observer_ != nullptr) observer_->OnSegmentRead(segment.bytes.size());
  }

  template <class Action>
  bool Try(const SegmentFile& segment, Action&& action) {
    try {
      action();
      return true;
    } catch (const FormatError& error) {
      Damage(segment.Name() + " is damaged: " + error.what());
      in_step_ = false;
      return false;
    }
  }

  void ReadCheckpoint(std::span<const StoredPacket> packets) {
    Ledger& ledger = *recording_.ledger;
    budget_.CountLedgerScan();
    if (!stopped_) ledger.Collect({});
    LedgerState state;
    Progress progress;
    const auto absorb = [&](RecordType type, std::string_view body) {
      if (type == RecordType::kProgress) progress = Decode<Progress>(body);
      Define(type, body);
      (IsFormat1() ? format1::AbsorbCheckpointRecord : AbsorbCheckpointRecord)(type, body, state);
    };
    for (const StoredPacket& packet : packets) budget_.ForEachRecord(packet, absorb, &state);
    if (IsFormat1()) format1::CompleteCheckpoint(state, ledger.definitions());
    const Progress& before = recording_.progress;
    const bool follows_on = in_step_ && progress.events == before.events;
    const uint64_t unread = SaturatingSub(SaturatingSub(progress.events, before.events),
                                          SaturatingSub(progress.unwritten_events, before.unwritten_events));
    if (progress.segment > before.segment + 1) {
      gaps_.push_back({before.segment + 1, progress.segment, unread});
    } else if (unread != 0) {
      Lose(unread, "segment " + std::to_string(before.segment) + " lacks its last events");
    }
    recording_.progress = progress;
    read_a_packet_ = in_step_ = true;
    if (follows_on || stopped_) return;
    Event jump;
    jump.time_us = state.counters.last_us;
    const bool has_begun = restored_ || ledger.state().counters.last_us != 0;
    if (has_begun && StopsBefore(jump)) return;
    ledger.Restore(std::move(state));
    budget_.CountEvent(ledger.TakeEntriesWalked());
    restored_ = true;
    if (observer_ != nullptr) budget_.CountReport();
    if (observer_ != nullptr) observer_->OnRestore(recording_);
  }

  // Also takes the definitions from the parts of a broken checkpoint.
  void ReadPacket(const StoredPacket& packet) {
    if (packet.type < PacketType::kCheckpointPart || packet.type > PacketType::kEvents) return;
    std::optional<Progress> progress;
    uint64_t count = 0;
    budget_.ForEachRecord(packet, [&](RecordType type, std::string_view body) {
      if (type == RecordType::kProgress) progress = Decode<Progress>(body);
      Define(type, body);
      if (type != RecordType::kEvents) return;
      EventDecoder decoder(body);
      count += decoder.count();
      if (count > kMaxEventsPerRecord) throw FormatError("a packet claims too many events");
      for (auto events = decoder.Next(); !events.empty() && !stopped_; events = decoder.Next()) Apply(events);
    });
    if (!progress || packet.type != PacketType::kEvents) return;
    const Progress& before = recording_.progress;
    const uint64_t unread = SaturatingSub(
        progress->events, before.events + count + SaturatingSub(progress->lost_events, before.lost_events));
    if (unread != 0) {
      // Events from before the retained segments are in no count of losses, but their checkpoint is gone.
      Lose(read_a_packet_ ? unread : 0,
           "events before a point in segment " + std::to_string(progress->segment) + " are missing");
      in_step_ = false;
    }
    recording_.progress = *progress;
    read_a_packet_ = true;
  }

  bool IsFormat1() const { return recording_.info.format == 1; }

  void SetInfo(ProcessInfo info) {
    recording_.info = std::move(info);
    recording_.info.start_wall_us += recording_.source.clock_shift_us;
    recording_.ledger->definitions().SetHeaps(IsFormat1() ? format1::Heaps() : recording_.info.heaps);
  }

  bool Define(RecordType type, std::string_view body) {
    if (type == RecordType::kProcess) SetInfo(Decode<ProcessInfo>(body));
    const bool is_new = !stopped_ && recording_.ledger->definitions().Absorb(type, body);
    if (is_new) budget_.CountDefinition(type, body);
    return is_new;
  }

  bool StopsBefore(const Event& event) {
    return stopped_ = stopped_ || (observer_ != nullptr && observer_->StopsBefore(recording_, event));
  }

  // The ledger ignores the cancellation of a release that it never saw.
  bool IsHidden(const Event& event) {
    return cancelled_.Take(event) && (hidden_ == HiddenReleases::kAll || event.kind == Kind::kContext);
  }

  void Apply(std::span<const Event> events) {
    if (IsFormat1()) events = format1_events_.Upgrade(events);
    recording_.ledger->Prefetch(events.first(std::min(events.size(), kEventsPerChunk)));
    for (const Event& event : events) {
      if (StopsBefore(event)) return;
      if (IsHidden(event)) continue;
      recording_.ledger->Apply(event);
      budget_.CountEvent(recording_.ledger->TakeEntriesWalked());
      if (observer_ != nullptr) budget_.CountFollowed(event, observer_->KeepsNamesOfSites());
      if (observer_ != nullptr) observer_->OnEvent(recording_, event);
    }
  }

  void CheckForMissingSegments() {
    for (const Gap& gap : gaps_) {
      const uint64_t first = std::max(gap.first_segment, recording_.progress.first_segment);
      if (first >= gap.next_segment || running_) continue;
      // If pruned segments lie in the gap too, there is no telling how many events were in which.
      Lose(first == gap.first_segment ? gap.events : 0,
           first + 1 == gap.next_segment
               ? "segment " + std::to_string(first) + " is missing or unreadable"
               : "segments " + std::to_string(first) + " to " + std::to_string(gap.next_segment - 1) +
                     " are missing or unreadable");
    }
  }

  void ReadRings() {
    Progress& progress = recording_.progress;
    segments_end_at_exit_ = progress.exited && !progress.folded;
    std::vector<RingCursor> cursors;
    uint64_t released_events = 0;
    uint64_t dropped_events = 0;
    for (const RingCopy& ring : remains_.rings) {
      progress.ring_positions.resize(std::max<size_t>(progress.ring_positions.size(), ring.index + 1));
      cursors.push_back(
          {ring.words, std::max(progress.ring_positions[ring.index], ring.released), ring.head});
      budget_.Credit(SaturatingSub(ring.head, ring.released) * sizeof(uint64_t));
      released_events += ring.released_events;
      dropped_events += ring.dropped_events;
      memory_rings_ = std::max(memory_rings_, ring.memory_rings);
      if (ring.exited) std::tie(progress.exited, progress.exit_status) = std::pair(true, ring.exit_status);
    }
    progress.dropped_events = std::max(progress.dropped_events, dropped_events);
    progress.lost_events += SaturatingSub(released_events, progress.events);
    progress.events = std::max(progress.events, released_events);

    std::string definitions;
    const auto define = [&](size_t, const DefinitionsPrefix&, std::string_view records) {
      try {
        ForEachRecord(records, [&](RecordType type, std::string_view body) {
          if (Define(type, body)) WireWriter(definitions).Record(type, body);
        });
      } catch (const FormatError& error) {
        recording_.rings_whole = false;
        Damage(std::string("a ring is damaged: ") + error.what());
      }
    };
    std::vector<Event> room(cursors.empty() ? 0 : kEventsPerRingBatch);
    for (bool more = !cursors.empty(); more;) {
      definitions.clear();
      RingMerger merger(cursors, remains_.sequence_limit, define);
      const std::span<const Event> events = merger.Take(room);
      more = merger.HasMore();
      Apply(events);
      progress.events += events.size();
      recording_.ring_events += events.size();
      for (size_t i = 0; i < cursors.size(); ++i) {
        progress.ring_positions[remains_.rings[i].index] = cursors[i].position;
      }
      if (observer_ != nullptr) observer_->OnRingBatch(recording_, definitions, events);
    }
    for (size_t i = 0; i < cursors.size(); ++i) {
      if (cursors[i].damaged)
        remains_.damaged.push_back(recording_.source.folder.RingPath(remains_.rings[i].index));
    }
    recording_.rings_whole = recording_.rings_whole && remains_.damaged.empty();
    for (const std::string& path : remains_.damaged) Damage(path.substr(path.rfind('/') + 1) + " is damaged");
  }

  void Conclude() {
    const bool whole_folder = recording_.source.only_segment.empty();
    const Progress& progress = recording_.progress;
    if (process_ && process_->info.start_us != recording_.info.start_us) process_.reset();
    if (process_) {
      recording_.state = process_->state;
      recording_.info.environment = process_->info.environment;  // It may be newer than any checkpoint's.
    }
    ProcessState& state = recording_.state;
    if (progress.exited) state.exit_status = progress.exit_status;
    state.memory_rings = std::max<uint64_t>(state.memory_rings, std::min(memory_rings_, kMaxRings));
    const bool exited = state.exited || progress.exited;
    recording_.status = exited                 ? Status::kCompleted
                        : process_ && running_ ? Status::kRunning
                                               : Status::kInterrupted;
    if (!recording_.info.imported_from.empty()) recording_.status = Status::kImported;
    const std::string reason = state.write_error.empty() ? "" : " (" + state.write_error + ")";

    if (progress.unwritten_events != 0) {
      recording_.lost_events += progress.unwritten_events;
      Say("lost_events", std::to_string(progress.unwritten_events) + " events are missing from the timeline" +
                             reason + "; a later checkpoint has their effect on the totals");
    }
    if (progress.dropped_events != 0) Lose(progress.dropped_events, "the recorder could not keep up");
    if (!whole_folder) {
      if (last_is_torn_ || !(progress.ends_segment || progress.exited)) {
        Damage("this segment was not finished; its process's folder may hold later events");
      }
      return;
    }

    if (!process_) Damage("process.vtp is missing or damaged, so how the process ended is not certain");
    const uint64_t lost_at_end = progress.lost_events + SaturatingSub(state.events, progress.events);
    if (lost_at_end != 0) {
      Lose(lost_at_end, "the end of the trace is missing" + reason);
      if (recording_.status != Status::kRunning) recording_.status = Status::kIncomplete;
    } else if (state.exited && !progress.exited && state.write_error.empty()) {
      Damage("the last segment is cut short");
    }
    // A recorder that wrote its own end has counted all that its rings held.
    if (state.exited || running_ || segments_end_at_exit_) return;
    if (remains_.rings.size() + remains_.damaged.size() < state.ring_files) {
      recording_.rings_whole = false;
      Damage(
          "the rings with the last events are not here; if they are on local storage, run `vramtrace "
          "recover` on " +
          recording_.info.host);
    }
    if (state.memory_rings != 0)
      Damage("the last events of some threads had no file and died with the process" + reason);
  }

  [[noreturn]] void RefuseUnreadable() const {
    const ProcessSource& source = recording_.source;
    const std::string& path = source.only_segment.empty() ? source.folder.path() : source.only_segment;
    const auto process = ReadFile(source.folder.ProcessPath(), kMaxPacketBytes);
    if (process && CheckFileHeader(*process, FileType::kProcess) == HeaderCheck::kTooNew) RefuseNewer(path);
    throw TraceError(path + ": " +
                     (first_error_ != 0 && first_error_ != EINVAL
                          ? ErrorText(first_error_)
                          : "not a vramtrace trace, or nothing in it is intact"));
  }

  void Say(std::string kind, std::string message) {
    Note note{std::move(kind), std::move(message), true};
    std::vector<Note>& problems = recording_.problems;
    if (problems.size() < kMaxProblems &&
        std::find(problems.begin(), problems.end(), note) == problems.end()) {
      problems.push_back(std::move(note));
    }
  }
  void Damage(std::string message) {
    recording_.exact = false;
    Say("damaged_trace", std::move(message));
  }
  void Lose(uint64_t events, const std::string& why) {
    recording_.exact = false;
    recording_.lost_events += events;
    Say("lost_events", events != 0 ? std::to_string(events) + " events were lost: " + why : why);
  }

  ReplayObserver* observer_;
  HiddenReleases hidden_ = HiddenReleases::kNone;
  CancelledReleases cancelled_;
  format1::EventUpgrade format1_events_;
  Recording recording_;
  ReadBudget budget_;
  std::optional<ProcessFile> process_;
  RingRemains remains_;
  std::vector<NumberedFile> older_;
  std::vector<Gap> gaps_;
  uint64_t memory_rings_ = 0;
  int first_error_ = 0;
  bool running_ = false;
  bool read_a_packet_ = false;
  bool in_step_ = false;  // The ledger has seen every event up to recording_.progress.
  bool skipped_older_ = false;
  bool restored_ = false;
  bool stopped_ = false;
  bool last_is_torn_ = false;
  bool segments_end_at_exit_ = false;
};

}  // namespace

std::string_view StatusName(Status status) {
  constexpr std::string_view kNames[] = {"running", "completed", "interrupted", "incomplete", "imported"};
  return kNames[static_cast<size_t>(status)];
}

Recording ReadRecording(const ProcessSource& source, ReplayObserver* observer) {
  return Reader(source, observer).Read(observer == nullptr || !observer->WantsAllEvents());
}

}  // namespace vramtrace
