#include "collector/trace/event_codec.h"

#include <algorithm>

#include "collector/trace/id_map.h"
#include "collector/trace/wire.h"

namespace vramtrace {
namespace {

enum class Coding : uint8_t { kConstant = 0, kPlain = 1, kDelta = 2, kDictionary = 3 };

// A column's number is its place in this list, from 0.
template <class Visitor>
void ForEachColumn(Visitor&& visit) {
  uint64_t column = 0;
  visit(column++, &Event::sequence, Coding::kDelta);
  visit(column++, &Event::time_us, Coding::kDelta);
  visit(column++, &Event::address, Coding::kDelta);
  visit(column++, &Event::size, Coding::kPlain);
  visit(column++, &Event::stack, Coding::kDictionary);
  visit(column++, &Event::range, Coding::kDelta);
  visit(column++, &Event::context, Coding::kDictionary);
  visit(column++, &Event::pool, Coding::kPlain);
  visit(column++, &Event::stream, Coding::kDictionary);
  visit(column++, &Event::extra, Coding::kPlain);
  visit(column++, &Event::thread, Coding::kDelta);
  visit(column++, &Event::duration_us, Coding::kPlain);
  visit(column++, &Event::api, Coding::kPlain);
  visit(column++, &Event::result, Coding::kPlain);
  visit(column++, &Event::flags, Coding::kPlain);
  visit(column++, &Event::device, Coding::kDelta);
  visit(column++, &Event::type, Coding::kPlain);
  visit(column++, &Event::kind, Coding::kPlain);
}

// `out` has room for two varints a value.
char* EncodeValues(std::span<const uint64_t> values, Coding coding, char* out) {
  switch (coding) {
    case Coding::kConstant:
      return PutVarint(out, values.front());
    case Coding::kPlain:
      for (const uint64_t value : values) out = PutVarint(out, value);
      break;
    case Coding::kDelta:
      for (uint64_t previous = 0; const uint64_t value : values) {
        out = PutVarint(out, ZigZag(static_cast<int64_t>(value - previous)));
        previous = value;
      }
      break;
    case Coding::kDictionary:
      for (IdMap<uint32_t> indexes; const uint64_t value : values) {
        const auto [entry, is_new] = indexes.try_emplace(value, indexes.size());
        out = PutVarint(out, entry->second);
        if (is_new) out = PutVarint(out, value);
      }
      break;
  }
  return out;
}

void DecodeValues(WireReader reader, Coding coding, std::span<uint64_t> values) {
  switch (coding) {
    case Coding::kConstant:
      std::fill(values.begin(), values.end(), reader.Varint());
      return;
    case Coding::kPlain:
      for (uint64_t& value : values) value = reader.Varint();
      return;
    case Coding::kDelta:
      for (uint64_t previous = 0; uint64_t & value : values) {
        value = previous += static_cast<uint64_t>(UnZigZag(reader.Varint()));
      }
      return;
    case Coding::kDictionary:
      for (std::vector<uint64_t> dictionary; uint64_t & value : values) {
        const uint64_t index = reader.Varint();
        if (index > dictionary.size()) throw FormatError("a dictionary index is out of range");
        if (index == dictionary.size()) dictionary.push_back(reader.Varint());
        value = dictionary[index];
      }
      return;
  }
  throw FormatError("a column has an unknown coding");
}

}  // namespace

void EncodeEvents(std::span<const Event> events, std::string& records) {
  if (events.empty()) return;
  WireWriter writer(records);
  writer.Put(RecordType::kEvents);
  const size_t start = writer.BeginSized();
  writer.Varint(events.size());
  std::vector<uint64_t> values(events.size());
  std::string column_bytes(events.size() * 2 * kMaxVarintBytes, 0);
  ForEachColumn([&](uint64_t column, auto field, Coding coding) {
    uint64_t differences = 0;
    for (size_t i = 0; i < events.size(); ++i) {
      values[i] = static_cast<uint64_t>(events[i].*field);
      differences |= values[i] ^ values[0];
    }
    if (differences == 0) coding = Coding::kConstant;
    const char* end = EncodeValues(values, coding, column_bytes.data());
    writer.Varint(column);
    writer.Put(coding);
    writer.Put(std::string_view(column_bytes.data(), end - column_bytes.data()));
  });
  writer.EndSized(start);
}

void DecodeEvents(std::string_view body, std::vector<Event>& events) {
  WireReader reader(body);
  const uint64_t count = reader.Varint();
  if (count > kMaxEventsPerRecord) throw FormatError("a record claims too many events");
  events.assign(count, Event{});
  std::vector<uint64_t> values(count);
  for (uint64_t least_column = 0; !reader.AtEnd();) {
    const uint64_t stored_column = reader.Varint();
    if (stored_column < least_column) throw FormatError("columns are out of order");
    least_column = stored_column + 1;
    const auto coding = static_cast<Coding>(reader.Varint());
    const std::string_view bytes = reader.Sized();
    ForEachColumn([&](uint64_t column, auto field, Coding) {
      if (column != stored_column) return;
      DecodeValues(WireReader(bytes), coding, values);
      using Field = std::remove_reference_t<decltype(events[0].*field)>;
      for (size_t i = 0; i < count; ++i) events[i].*field = static_cast<Field>(values[i]);
    });
  }
}

}  // namespace vramtrace
