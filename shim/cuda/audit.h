// VRAMTRACE_CUPTI=1: records what CUPTI sees beside what the hooks see, as a check on them.
#pragma once

namespace vramtrace {

struct Session;

// If CUPTI is missing or another tool has it, a note says so and recording goes on.
void StartAudit(Session& session);

}  // namespace vramtrace
