#include "collector/trace/wire.h"

namespace vramtrace {

void WireWriter::Varint(uint64_t value) {
  char bytes[kMaxVarintBytes];
  out_.append(bytes, PutVarint(bytes, value) - bytes);
}

void WireWriter::Put(std::string_view text) {
  Varint(text.size());
  out_.append(text);
}

size_t WireWriter::BeginSized() {
  out_.push_back(0);
  return out_.size();
}

void WireWriter::EndSized(size_t start) {
  char length[kMaxVarintBytes];
  out_.replace(start - 1, 1, length, PutVarint(length, out_.size() - start) - length);
}

uint64_t WireReader::LongVarint() {
  uint64_t value = 0;
  for (size_t i = 0; i < kMaxVarintBytes && i < bytes_.size(); ++i) {
    const auto byte = static_cast<uint8_t>(bytes_[i]);
    value |= static_cast<uint64_t>(byte & 0x7f) << (7 * i);
    if (byte < 0x80) {
      bytes_.remove_prefix(i + 1);
      return value;
    }
  }
  throw FormatError("a number does not end");
}

std::string_view WireReader::Sized() {
  const uint64_t length = Varint();
  if (length > bytes_.size()) throw FormatError("a length runs past its record");
  const std::string_view body = bytes_.substr(0, length);
  bytes_.remove_prefix(length);
  return body;
}

size_t WireReader::ListLength() {
  const uint64_t length = Varint();
  if (length > bytes_.size() || length > kMaxListLength) throw FormatError("a list is too long");
  return length;
}

}  // namespace vramtrace
