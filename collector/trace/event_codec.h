// Events as columns, which compress several times better than rows.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/trace/event.h"

namespace vramtrace {

inline constexpr size_t kMaxEventsPerRecord = 1 << 16;

// Appends one kEvents record. `events` holds at most kMaxEventsPerRecord.
void EncodeEvents(std::span<const Event> events, std::string& records);

// Replaces `events` with the record's. Throws FormatError.
void DecodeEvents(std::string_view body, std::vector<Event>& events);

}  // namespace vramtrace
