#include "collector/trace/process_info.h"

#include "collector/trace/frame.h"
#include "collector/trace/wire.h"

namespace vramtrace {

std::string EncodeProcessFile(const ProcessFile& process) {
  constexpr size_t kPageBytes = 4096;
  std::string records;
  WireWriter writer(records);
  writer.Record(RecordType::kProcess, process.info);
  writer.Record(RecordType::kProcessState, process.state);
  std::string bytes(FileHeader::For(FileType::kProcess).Bytes());
  FrameEncoder().Append(FrameType::kProcess, records, bytes);
  bytes.resize((bytes.size() + kPageBytes - 1) / kPageBytes * kPageBytes);
  return bytes;
}

std::optional<ProcessFile> DecodeProcessFile(std::string_view bytes) {
  if (CheckFileHeader(bytes, FileType::kProcess) != HeaderCheck::kGood) return std::nullopt;
  const FrameScan scan = ScanFrames(bytes);
  if (scan.frames.empty()) return std::nullopt;
  try {
    std::string records;
    scan.frames.front().Decompress(records);
    ProcessFile process;
    ForEachRecord(records, [&](RecordType type, std::string_view body) {
      if (type == RecordType::kProcess) process.info = Decode<ProcessInfo>(body);
      if (type == RecordType::kProcessState) process.state = Decode<ProcessState>(body);
    });
    return process;
  } catch (const FormatError&) {
    return std::nullopt;
  }
}

}  // namespace vramtrace
