#include "collector/trace/ring_format.h"

#include <algorithm>
#include <cstring>
#include <queue>

namespace vramtrace {
namespace {

class Merger {
 public:
  Merger(std::span<RingCursor> cursors, const DefinitionsVisitor& define)
      : cursors_(cursors), define_(define), next_(cursors.size()) {}

  bool Run(uint64_t sequence_limit, size_t max_events, size_t max_definition_bytes,
           std::vector<Event>& events) {
    using Waiting = std::pair<uint64_t, size_t>;
    std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
    for (size_t i = 0; i < cursors_.size(); ++i) {
      if (SeekEvent(i)) waiting.emplace(next_[i].sequence, i);
    }
    const size_t end = events.size() + max_events;
    while (!waiting.empty() && waiting.top().first < sequence_limit) {
      const size_t i = waiting.top().second;
      waiting.pop();
      // One busy thread is the common case, and needs no heap operation per event.
      const uint64_t run_limit =
          waiting.empty() ? sequence_limit : std::min(sequence_limit, waiting.top().first);
      bool more = false;
      do {
        if (events.size() == end || definition_bytes_ > max_definition_bytes) return true;
        events.push_back(next_[i]);
        cursors_[i].position += 1 + next_words_[i];
        ++cursors_[i].events;
        more = SeekEvent(i);
      } while (more && next_[i].sequence < run_limit);
      if (more) waiting.emplace(next_[i].sequence, i);
    }
    return false;
  }

 private:
  // Leaves the cursor at its next event, copied to next_.
  bool SeekEvent(size_t i) {
    RingCursor& cursor = cursors_[i];
    while (cursor.position < cursor.head) {
      const uint64_t first = cursor.words[cursor.position & (cursor.words.size() - 1)];
      const auto type = static_cast<RingRecord>(first & 0xffff);
      const size_t length = first >> 16 & 0xffff;
      if (length >= cursor.head - cursor.position || length >= cursor.words.size()) break;
      const std::span<const uint64_t> payload = Payload(cursor, length);
      if (first == 0 || first != RingRecordWord(type, cursor.position, payload)) break;
      if (type == RingRecord::kEvent && length >= kEventWords) {
        std::memcpy(static_cast<void*>(&next_[i]), payload.data(), sizeof(Event));
        next_words_[i] = length;
        return true;
      }
      if (type == RingRecord::kDefinitions && !Define(i, payload)) break;
      cursor.position += 1 + length;
    }
    cursor.damaged = cursor.position < cursor.head;
    return false;
  }

  std::span<const uint64_t> Payload(const RingCursor& cursor, size_t length) {
    const size_t start = (cursor.position + 1) & (cursor.words.size() - 1);
    if (start + length <= cursor.words.size()) return cursor.words.subspan(start, length);
    const auto before_wrap = cursor.words.subspan(start);
    const auto after_wrap = cursor.words.first(length - before_wrap.size());
    unwrapped_.assign(before_wrap.begin(), before_wrap.end());
    unwrapped_.insert(unwrapped_.end(), after_wrap.begin(), after_wrap.end());
    return unwrapped_;
  }

  bool Define(size_t i, std::span<const uint64_t> payload) {
    DefinitionsPrefix prefix{};
    if (payload.size_bytes() < sizeof(prefix)) return false;
    std::memcpy(&prefix, payload.data(), sizeof(prefix));
    if (prefix.bytes > payload.size_bytes() - sizeof(prefix)) return false;
    define_(i, prefix, {reinterpret_cast<const char*>(payload.data()) + sizeof(prefix), prefix.bytes});
    definition_bytes_ += prefix.bytes;
    return true;
  }

  std::span<RingCursor> cursors_;
  const DefinitionsVisitor& define_;
  std::vector<Event> next_;
  std::vector<size_t> next_words_ = std::vector<size_t>(cursors_.size());
  std::vector<uint64_t> unwrapped_;
  size_t definition_bytes_ = 0;
};

}  // namespace

bool MergeRings(std::span<RingCursor> cursors, uint64_t sequence_limit, size_t max_events,
                const DefinitionsVisitor& define, std::vector<Event>& events, size_t max_definition_bytes) {
  return Merger(cursors, define).Run(sequence_limit, max_events, max_definition_bytes, events);
}

}  // namespace vramtrace
