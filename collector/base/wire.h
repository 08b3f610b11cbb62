// The encoding of everything inside a packet. A struct takes part by listing its fields in Wire().
// Each struct is stored with its length, so later versions may append fields and earlier ones skip them.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace vramtrace {

// Bytes that passed their checksum and still make no sense.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The most of something that a reader accepts.
struct CountLimit {
  uint64_t most = 0;
  const char* things = nullptr;

  // Returns the count, or throws FormatError.
  uint64_t Check(uint64_t count) const {
    if (count > most) Refuse(count);
    return count;
  }
  // "9 stragglers, where the limit is 8".
  std::string Excess(uint64_t count) const;
  [[noreturn]] void Refuse(uint64_t count) const;
};

// For a list of T. read_limits.h has the table, so include it wherever lists are decoded.
template <class T>
inline constexpr CountLimit kListLimit{};
// Arrays are indexed by a one-byte enumeration, to which later versions may add.
inline constexpr CountLimit kArrayLimit{256, "items in an array"};
inline constexpr CountLimit kTextLimit{60 << 10, "bytes in a text"};

inline constexpr size_t kMaxVarintBytes = 10;

enum class RecordType : uint32_t {
  kProcess = 1,
  kProgress = 2,
  kEvents = 3,
  kProcessState = 4,
  // Definitions.
  kText = 16,
  kModule = 17,
  kStack = 18,
  kRange = 19,
  kPath = 20,
  kThread = 21,
  kDevice = 22,
  kNote = 23,
  kHeap = 24,
  // Sections of a checkpoint.
  kCounters = 32,
  kDeviceState = 33,
  kPoolState = 34,
  kFormat1Site = 35,
  kBlock = 36,
  kFormat1ThreadState = 37,
  kUndoBlock = 38,
  kOpenRange = 39,
  kFormat1Incident = 40,
  kSampleTotals = 41,
  kAuditTotals = 42,
  kAuditEntry = 43,
  kRunSampleTotals = 44,
  kNotice = 45,
  kNoticeTotals = 46,
  kFormat1Snapshot = 47,
  kSite = 48,
  kThreadState = 49,
  kIncident = 50,
  kSnapshot = 51,
  kEndedBlock = 52,
  kBackwardPasses = 53,
};

template <class T>
concept WireStruct = requires(T value) {
  value.Wire();
};

constexpr uint64_t ZigZag(int64_t value) {
  return (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
}
constexpr int64_t UnZigZag(uint64_t value) { return static_cast<int64_t>((value >> 1) ^ (0 - (value & 1))); }

inline char* PutVarint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

class WireWriter {
 public:
  explicit WireWriter(std::string& out) : out_(out) {}

  void Varint(uint64_t value);
  void Put(std::string_view text);  // Also the body of a record that is already encoded.

  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void Put(T value) {
    if constexpr (std::is_signed_v<T>) {
      Varint(ZigZag(value));
    } else {
      Varint(static_cast<uint64_t>(value));
    }
  }

  template <class T>
  void Put(const std::vector<T>& list) {
    PutList(list);
  }
  template <class T, size_t N>
  void Put(const std::array<T, N>& list) {
    PutList(list);
  }

  template <WireStruct T>
  void Put(const T& value) {
    const size_t start = BeginSized();
    std::apply([this](const auto&... field) { (this->Put(field), ...); }, const_cast<T&>(value).Wire());
    EndSized(start);
  }

  template <class T>
  void Record(RecordType type, const T& value) {
    Put(type);
    Put(value);
  }

  // Puts a length before whatever is written between the two calls.
  size_t BeginSized();
  void EndSized(size_t start);

 private:
  template <class List>
  void PutList(const List& list) {
    Varint(list.size());
    for (const auto& item : list) Put(item);
  }

  std::string& out_;
};

// Throws FormatError rather than read past its bytes.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : bytes_(bytes) {}

  bool AtEnd() const { return bytes_.empty(); }
  std::string_view rest() const { return bytes_; }
  uint64_t Varint() {
    const bool is_short = !bytes_.empty() && (bytes_.front() & 0x80) == 0;
    const Number number = is_short ? Number{static_cast<uint8_t>(bytes_.front()), 1} : LongVarint(bytes_);
    bytes_.remove_prefix(number.length);
    return number.value;
  }
  std::string_view Sized();
  size_t ListLength(const CountLimit& limit);

  void Get(std::string& text);

  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void Get(T& value) {
    if constexpr (std::is_signed_v<T>) {
      value = static_cast<T>(UnZigZag(Varint()));
    } else {
      value = static_cast<T>(Varint());
    }
  }

  template <class T>
  void Get(std::vector<T>& list) {
    static_assert(kListLimit<T>.most != 0, "give this list a limit in read_limits.h, and include that");
    list.assign(ListLength(kListLimit<T>), T{});
    for (T& item : list) Get(item);
  }

  template <class T, size_t N>
  void Get(std::array<T, N>& list) {
    T surplus{};
    for (size_t i = 0, length = ListLength(kArrayLimit); i < length; ++i) Get(i < N ? list[i] : surplus);
  }

  template <WireStruct T>
  void Get(T& value) {
    WireReader(Sized()).GetFields(value);
  }

  template <WireStruct T>
  void GetFields(T& value) {
    std::apply([this](auto&... field) { ((AtEnd() ? void() : this->Get(field)), ...); }, value.Wire());
  }

 private:
  struct Number {
    uint64_t value;
    size_t length;
  };
  // Static, so that a loop can keep its reader in registers.
  static Number LongVarint(std::string_view bytes);

  std::string_view bytes_;
};

template <WireStruct T>
T Decode(std::string_view body) {
  T value{};
  WireReader(body).GetFields(value);
  return value;
}

template <class Visitor>
void ForEachRecord(std::string_view records, Visitor&& visit) {
  for (WireReader reader(records); !reader.AtEnd();) {
    const auto type = static_cast<RecordType>(reader.Varint());
    visit(type, reader.Sized());
  }
}

}  // namespace vramtrace
