// Results as JSON. docs/json.md lists the keys; none that a release has had may change or go.
#pragma once

#include "tools/analysis/timeline.h"
#include "tools/render/json_writer.h"

namespace vramtrace {

inline constexpr int kJsonSchema = 1;

// `more` adds keys to the document.
void WriteReportJson(const JobResult& job, std::ostream& out,
                     const std::function<void(JsonWriter&)>& more = {});
void WriteOomJson(const JobResult& job, std::ostream& out);
void WriteTimelineJson(const Timeline& timeline, const JobResult& job, std::ostream& out);

// The pieces that every command's JSON shares. Those named Fields go inside an object.
void WriteDocument(const JobResult& job, std::ostream& out, const std::function<void(JsonWriter&)>& fields);
void WriteStack(JsonWriter& json, const Frames& stack);
void WriteHolderFields(JsonWriter& json, const Holder& holder);
void WriteHolders(JsonWriter& json, const std::vector<Holder>& holders);
void WriteShares(JsonWriter& json, const std::vector<Share>& shares);
void WriteProcessFields(JsonWriter& json, const ProcessResult& process);
void WriteReportFields(JsonWriter& json, const JobResult& job);

inline double Seconds(uint64_t time_us) { return static_cast<double>(time_us) / 1e6; }

}  // namespace vramtrace
