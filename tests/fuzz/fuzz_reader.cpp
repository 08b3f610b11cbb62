// The reader must take any bytes. An input's first byte says what the rest is, so that the fuzzer also gets
// behind the checksums. VRAMTRACE_FUZZ_SEEDS names a folder to write the first inputs to.
#include <sys/stat.h>

#include <cstring>

#include "collector/trace/ring_format.h"
#include "tests/unit/samples.h"

namespace vramtrace {
namespace {

enum Input : uint8_t { kSegmentBytes, kProcessBytes, kRingBytes, kRecords, kRingEvents, kInputs };
constexpr size_t kRingWords = 4096;

std::string FileOf(FileType type, std::initializer_list<FrameType> frames, std::string_view records) {
  static FrameEncoder encoder;
  std::string file(FileHeader::For(type).Bytes());
  for (const FrameType frame : frames) encoder.Append(frame, records, file);
  return file;
}

// A ring's header page is mostly padding, so an input leaves that out.
std::string PaddedRing(std::string_view bytes) {
  std::string file(bytes.substr(0, sizeof(RingHeader)));
  file.resize(kRingHeaderBytes);
  file += bytes.substr(std::min(bytes.size(), sizeof(RingHeader)));
  file.resize(kRingHeaderBytes + kRingWords * sizeof(uint64_t));
  return file;
}

std::string UnpaddedRingOf(std::string_view events) {
  std::vector<uint64_t> words;
  for (; events.size() >= sizeof(Event) && words.size() + kEventWords < kRingWords;
       events.remove_prefix(sizeof(Event))) {
    std::array<uint64_t, kEventWords> payload{};
    std::memcpy(payload.data(), events.data(), sizeof(Event));
    words.push_back(RingRecordWord(RingRecord::kEvent, words.size(), payload));
    words.insert(words.end(), payload.begin(), payload.end());
  }
  RingHeader header{FileHeader::For(FileType::kRing), 0, kRingWords};
  header.head = words.size();
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  return words.empty()
             ? bytes
             : bytes.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t));
}

void Read(Input input, std::string_view bytes) {
  static const ScratchFolder scratch;
  static const std::string start =
      FileOf(FileType::kSegment, {FrameType::kCheckpointEnd}, SampleDefinitions());
  const ProcessFolder folder(scratch.path());
  mkdir(folder.RingsPath().c_str(), 0700);
  Store(folder.SegmentPath(1),
        input == kSegmentBytes ? std::string(bytes)
        : input == kRecords
            ? FileOf(FileType::kSegment, {FrameType::kCheckpointEnd, FrameType::kEvents}, bytes)
            : start);
  Store(folder.ProcessPath(),
        input == kProcessBytes ? FileOf(FileType::kProcess, {FrameType::kProcess}, bytes) : "");
  unlink(folder.RingPath(0).c_str());
  if (input == kRingBytes) Store(folder.RingPath(0), PaddedRing(bytes));
  if (input == kRingEvents) Store(folder.RingPath(0), PaddedRing(UnpaddedRingOf(bytes)));
  try {
    const Recording recording = ReadRecording({folder, ""});
    recording.ledger->Collect({});
    recording.ledger->CacheLayoutOf(0);
    for (uint64_t id = 1; id <= kSampleIds; ++id) recording.ledger->definitions().RangeNames(id);
  } catch (const TraceError&) {
    // The one way in which it may refuse.
  }
}

void WriteSeeds(const std::string& folder) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const std::vector<Event> events = SampleEvents(seed, 80);
    Ledger ledger;
    Define(ledger, SampleDefinitions());
    for (const Event& event : std::span(events).first(seed * 5)) ledger.Apply(event);
    std::string records = CheckpointOf(ledger);
    EncodeEvents(std::span(events).subspan(seed * 5), records);
    const std::string raw_events(reinterpret_cast<const char*>(events.data()), events.size() * sizeof(Event));
    const std::string inputs[kInputs] = {
        FileOf(FileType::kSegment, {FrameType::kCheckpointEnd, FrameType::kEvents}, records),
        RecordsOf(EncodeProcessFile({})), UnpaddedRingOf(raw_events), records, raw_events};
    for (uint64_t input = 0; input < kInputs; ++input) {
      Store(folder + '/' + std::to_string(seed * kInputs + input), static_cast<char>(input) + inputs[input]);
    }
  }
}

}  // namespace
}  // namespace vramtrace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  if (const char* folder = std::getenv("VRAMTRACE_FUZZ_SEEDS")) vramtrace::WriteSeeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  vramtrace::Read(static_cast<vramtrace::Input>(data[0] % vramtrace::kInputs),
                  {reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
