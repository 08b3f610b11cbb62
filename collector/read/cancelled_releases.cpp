#include "collector/read/cancelled_releases.h"

#include "collector/format/event_codec.h"
#include "collector/read/read_budget.h"

namespace vramtrace {
namespace {

// Past this many at once, the replay sees the others happen and be undone. Its totals are right either way.
constexpr size_t kMaxCancelledReleases = 1 << 20;

}  // namespace

void CancelledReleases::Note(const Event& event) {
  if (event.type == EventType::kCancel && sequences_.size() < kMaxCancelledReleases)
    sequences_.insert(event.cancelled);
}

void CancelledReleases::Scan(const SegmentFile& segment) {
  std::string records;
  // Past the allowance the replay refuses the segment, so the rest does not matter.
  const uint64_t allowance = ReadBudget::AllowanceFor(segment.bytes.size());
  uint64_t steps = 0;
  for (const StoredPacket& packet : segment.scan.packets) {
    if ((steps += packet.raw_size) > allowance) return;
    if (packet.type != PacketType::kEvents) continue;
    try {
      packet.Decompress(records);
      size_t count = 0;
      ForEachRecord(records, [&](RecordType type, std::string_view body) {
        steps += ReadBudget::kStepsPerRecord;
        if (type != RecordType::kEvents) return;
        EventDecoder decoder(body);
        if ((count += decoder.count()) > kMaxEventsPerRecord) return;
        steps += ReadBudget::kStepsPerEvent * decoder.count();
        if (!decoder.MayHave(EventType::kCancel)) return;
        for (auto events = decoder.Next(); !events.empty(); events = decoder.Next()) {
          for (const Event& event : events) Note(event);
        }
      });
    } catch (const FormatError&) {  // The replay reports it.
    }
  }
}

void CancelledReleases::Scan(const RingRemains& rings) {
  rings.ForEachEvent([&](const Event& event) { Note(event); });
}

}  // namespace vramtrace
