#include "shim/stack/call_sites.h"

#include "collector/base/hash.h"
#include "shim/stack/processor.h"

namespace vramtrace {
namespace {

FrameRule RuleAt(uintptr_t return_address, uintptr_t eh_frame_header) {
  const FunctionEntry function = FindFunctionEntry(eh_frame_header, return_address - 1);
  if (function.status == FunctionEntry::Status::kAbsent && ReturnsFromSignal(return_address))
    return {.kind = FrameRule::Kind::kSignal};
  return FrameRuleAt(function, return_address - 1);
}

}  // namespace

CallSite CallSites::Learn(uintptr_t return_address) {
  const LoadedModule* module = ModuleOf(return_address);
  // Generated code comes and goes unannounced, and a library may take its place, so it is not remembered.
  if (module == nullptr) return {Mix(0, return_address), RuleAt(return_address, 0)};

  const CallSite site{Mix(module->record.id, return_address - module->bias),
                      RuleAt(return_address, module->eh_frame_header), module->is_ours, true};
  if (table_.IsFull()) table_.Clear();
  table_.Put({return_address, site});
  return site;
}

void CallSites::Clear() {
  table_.Clear();
  modules_.Clear();
}

}  // namespace vramtrace
