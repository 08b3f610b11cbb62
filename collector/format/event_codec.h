// Events as columns, which compress several times better than rows.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/base/id_map.h"
#include "collector/base/wire.h"
#include "collector/format/event.h"

namespace vramtrace {

inline constexpr size_t kMaxEventsPerRecord = 1 << 16;
// Each column is a pass over the events, so they come and go in chunks that stay in the nearest cache.
inline constexpr size_t kEventsPerChunk = 128;

inline constexpr size_t kColumnCount = std::tuple_size_v<decltype(Event().Wire())>;
enum class Coding : uint8_t { kConstant = 0, kPlain = 1, kDelta = 2, kDictionary = 3 };

// Builds kEvents records, one after another.
class EventEncoder {
 public:
  // A record holds at most kMaxEventsPerRecord.
  void Add(std::span<const Event> events);
  size_t count() const { return count_; }
  uint64_t last_sequence() const { return last_sequence_; }

  // Appends the record, if it has any events, and begins the next.
  void Finish(std::string& records);
  void Clear();

 private:
  // Until a second value comes, a column stores nothing.
  struct Column {
    bool varies = false;
    uint64_t previous = 0;
    IdMap<uint32_t> dictionary;
    std::string bytes;
    size_t size = 0;  // The rest of `bytes` is room.
  };

  void AddChunk(std::span<const Event> events);

  Event first_;
  size_t count_ = 0;
  uint64_t last_sequence_ = 0;
  std::array<Column, kColumnCount> columns_;
};

// Appends one kEvents record.
void EncodeEvents(std::span<const Event> events, std::string& records);

// Reads one kEvents record, whose body must outlive it. Throws FormatError.
class EventDecoder {
 public:
  explicit EventDecoder(std::string_view body);

  size_t count() const { return count_; }
  // False only if none has that type. It decodes nothing, and so is asked before Next.
  bool MayHave(EventType type) const;
  // The next few events, valid until the next call; none at the end.
  std::span<const Event> Next();

 private:
  struct Column {
    Coding coding = Coding::kConstant;
    WireReader reader{{}};
    uint64_t previous = 0;
    std::vector<uint64_t> dictionary;
  };

  size_t count_ = 0;
  size_t done_ = 0;
  std::array<Column, kColumnCount> columns_;
  std::vector<Event> chunk_;
};

}  // namespace vramtrace
