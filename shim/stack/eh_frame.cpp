#include "shim/stack/eh_frame.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace vramtrace {
namespace {

// DW_EH_PE_*.
enum Encoding : uint8_t {
  kNative = 0x00,
  kUleb128 = 0x01,
  kUdata2 = 0x02,
  kUdata4 = 0x03,
  kUdata8 = 0x04,
  kSleb128 = 0x09,
  kSdata2 = 0x0a,
  kSdata4 = 0x0b,
  kSdata8 = 0x0c,
  kFormatMask = 0x0f,
  kPcRelative = 0x10,
  kDataRelative = 0x30,
};

// What every linker writes, so that the table can be searched.
struct SearchHeader {
  uint8_t version;
  uint8_t section_encoding;
  uint8_t count_encoding;
  uint8_t table_encoding;
  int32_t section;
  uint32_t count;

  bool IsUsual() const {
    return version == 1 && (section_encoding & kFormatMask) == kSdata4 && count_encoding == kUdata4 &&
           table_encoding == (kDataRelative | kSdata4);
  }
};

struct SearchRow {
  int32_t code;
  int32_t entry;
};

// Empty for the 64-bit form, which no toolchain uses here.
DwarfReader OpenRecord(uintptr_t address) {
  const auto length = Peek<uint32_t>(address);
  const uintptr_t start = address + sizeof length;
  return DwarfReader({start, length == UINT32_MAX ? start : start + length});
}

bool ReadAugmentation(std::string_view letters, DwarfReader data, FunctionEntry& entry) {
  for (const char letter : letters) {
    if (letter == 'R') {
      entry.pointer_encoding = data.Byte();
    } else if (letter == 'P') {
      data.Number(data.Byte());
    } else if (letter == 'L') {
      data.Byte();
    } else if (letter == 'S') {
      entry.is_signal_frame = true;
    } else if (letter != 'B' && letter != 'G') {  // AArch64's flags, which have no data.
      return false;
    }
  }
  return !data.failed();
}

bool ReadCommonEntry(uintptr_t address, FunctionEntry& entry) {
  DwarfReader reader = OpenRecord(address);
  if (reader.Fixed<uint32_t>() != 0) return false;
  const uint8_t version = reader.Byte();
  if (version != 1 && version != 3) return false;
  const auto* const letters = reinterpret_cast<const char*>(reader.rest().start);
  size_t letter_count = 0;
  while (reader.Byte() != 0) ++letter_count;
  entry.code_alignment = reader.Unsigned();
  entry.data_alignment = reader.Signed();
  entry.return_address_column = version == 1 ? reader.Byte() : reader.Unsigned();
  if (letter_count > 0) {
    if (letters[0] != 'z') return false;
    entry.has_augmentation_data = true;
    const DwarfReader data(reader.Take(reader.Unsigned()));
    if (!ReadAugmentation({letters + 1, letter_count - 1}, data, entry)) return false;
  }
  entry.common_instructions = reader.rest();
  return !reader.failed();
}

bool ReadFunctionEntry(uintptr_t address, FunctionEntry& entry) {
  DwarfReader reader = OpenRecord(address);
  const uintptr_t origin = reader.rest().start;
  const auto distance_to_common = reader.Fixed<uint32_t>();
  if (distance_to_common == 0 || !ReadCommonEntry(origin - distance_to_common, entry)) return false;
  entry.code.start = reader.Pointer(entry.pointer_encoding);
  entry.code.end = entry.code.start + reader.Number(entry.pointer_encoding);
  if (entry.has_augmentation_data) reader.Take(reader.Unsigned());
  entry.instructions = reader.rest();
  return !reader.failed();
}

}  // namespace

void DwarfReader::Fail() {
  failed_ = true;
  rest_.start = rest_.end;
}

AddressRange DwarfReader::Take(uint64_t length) {
  if (length > rest_.end - rest_.start) {
    Fail();
    return rest_;
  }
  rest_.start += length;
  return {rest_.start - length, rest_.start};
}

uint64_t DwarfReader::Leb128(bool is_signed) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = Byte();
    value |= uint64_t{byte & 0x7fU} << shift;
    if ((byte & 0x80) != 0) continue;
    if (is_signed && (byte & 0x40) != 0 && shift + 7 < 64) value |= UINT64_MAX << (shift + 7);
    return value;
  }
  Fail();
  return 0;
}

uint64_t DwarfReader::Number(uint8_t encoding) {
  switch (encoding & kFormatMask) {
    case kNative:
    case kUdata8:
    case kSdata8:
      return Fixed<uint64_t>();
    case kUleb128:
      return Unsigned();
    case kUdata2:
      return Fixed<uint16_t>();
    case kUdata4:
      return Fixed<uint32_t>();
    case kSleb128:
      return Signed();
    case kSdata2:
      return Fixed<int16_t>();
    case kSdata4:
      return Fixed<int32_t>();
    default:
      Fail();
      return 0;
  }
}

uintptr_t DwarfReader::Pointer(uint8_t encoding) {
  const uintptr_t here = rest_.start;
  const uint64_t value = Number(encoding);
  const int relative_to = encoding & ~kFormatMask;
  if (relative_to == kPcRelative) return here + value;
  if (relative_to != 0) Fail();
  return value;
}

FunctionEntry FindFunctionEntry(uintptr_t eh_frame_header, uintptr_t address) {
  using Status = FunctionEntry::Status;
  if (eh_frame_header == 0) return {Status::kAbsent};
  if (!Peek<SearchHeader>(eh_frame_header).IsUsual()) return {Status::kUnreadable};
  const std::span rows(reinterpret_cast<const SearchRow*>(eh_frame_header + sizeof(SearchHeader)),
                       Peek<SearchHeader>(eh_frame_header).count);
  const auto next = std::partition_point(
      rows.begin(), rows.end(), [&](const SearchRow& row) { return eh_frame_header + row.code <= address; });
  if (next == rows.begin()) return {Status::kAbsent};

  FunctionEntry entry{Status::kFound};
  if (!ReadFunctionEntry(eh_frame_header + next[-1].entry, entry)) return {Status::kUnreadable};
  return entry.code.Contains(address) ? entry : FunctionEntry{Status::kAbsent};
}

}  // namespace vramtrace
