#include "shim/stack/rule_unwinder.h"

namespace vramtrace {
namespace {

constexpr uintptr_t kWordBytes = sizeof(uintptr_t);

}  // namespace

bool RuleUnwinder::Unwind(RunningFrame start, CallSites& sites, FrameList& frames) {
  using enum FrameRule::Kind;
  trail_.Start(start.frame);
  uintptr_t sp = start.caller_sp;
  uintptr_t fp = 0;
  // Many functions use fp for their own values, so it is read, and joins the trail, only if a rule needs it.
  uintptr_t unread_fp = start.frame;
  uintptr_t return_slot = start.frame + kWordBytes;

  for (uintptr_t word = 0; Read(return_slot, word) && word != 0;) {
    const uintptr_t address = WithoutSignature(word);
    const CallSite site = sites.At(address);
    const FrameRule rule = site.rule;
    if (!site.is_in_module) trail_.Spoil();
    if (!frames.Add(address, site) || rule.kind == kOutermost) break;
    if (rule.kind == kUnsupported || rule.kind == kSignal) return false;

    if (rule.kind != kFromSp && unread_fp != 0) {
      if (!Read(unread_fp, fp)) break;
      unread_fp = 0;
    }
    if (rule.kind == kRealigned) {
      if (!Read(fp + rule.cfa_offset, sp)) break;
      unread_fp = fp + rule.fp_offset;
    } else {
      sp = (rule.kind == kFromSp ? sp : fp) + rule.cfa_offset;
      if (rule.fp_offset != 0) unread_fp = sp + rule.fp_offset;
    }
    return_slot = sp + rule.return_offset;
  }
  return true;
}

// Hand-written assembly often has wrong frame information, which may point anywhere. The stack ends there.
bool RuleUnwinder::Read(uintptr_t address, uintptr_t& word) {
  if (!IsReadable(address)) {
    trail_.Spoil();
    return false;
  }
  word = Peek<uintptr_t>(address);
  trail_.Add(address, word);
  return true;
}

bool RuleUnwinder::IsReadable(uintptr_t address) {
  const uintptr_t page = address / kPageBytes;
  if (page == 0 || address % kWordBytes != 0) return false;
  uintptr_t& known = readable_pages_[page % readable_pages_.size()];
  if (known == page) return true;
  if (!KernelCanRead(address)) return false;
  known = page;
  return true;
}

}  // namespace vramtrace
