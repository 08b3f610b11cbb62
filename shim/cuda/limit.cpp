#include "shim/cuda/limit.h"

#include "shim/session_state.h"

namespace vramtrace {

bool Limit::Covers(Kind kind) {
  const Level level = TraitsOf(kind).level;
  return level == Level::kPhysical || level == Level::kSubAllocation || kind == Kind::kPinned ||
         kind == Kind::kRegistered || kind == Kind::kHostVmm;
}

// 0 is no limit.
uint64_t Limit::BytesFor(int16_t account) {
  const Settings& settings = session_.settings;
  return account == kNoDevice ? settings.pinned_limit
                              : settings.limit.Of(session_.contexts.TotalBytes(account));
}

uint64_t Limit::Used(int16_t account) {
  uint64_t bytes = admitted_[account];
  const auto device = ledger_.state().devices.find(account);
  for (size_t kind = 0; device != ledger_.state().devices.end() && kind < kKindCount; ++kind) {
    if (Covers(static_cast<Kind>(kind))) bytes += device->second.totals.kinds[kind].live_bytes;
  }
  return bytes;
}

bool Limit::Admit(const Event& request) {
  const int16_t account = AccountOf(request);
  const bool has_account = account != kNoDevice || TraitsOf(request.kind).level == Level::kNotDevice;
  const uint64_t limit = Covers(request.kind) && has_account ? BytesFor(account) : 0;
  const std::lock_guard lock(mutex_);
  if (limit != 0 && request.size > limit - std::min(limit, Used(account))) return false;
  if (Covers(request.kind)) admitted_[account] += request.size;
  return true;
}

void Limit::Settle(const Event& request, const Event* outcome) {
  const std::lock_guard lock(mutex_);
  if (Covers(request.kind)) admitted_[AccountOf(request)] -= request.size;
  if (outcome != nullptr) ApplyLocked(*outcome);
}

void Limit::Apply(const Event& event) {
  const std::lock_guard lock(mutex_);
  ApplyLocked(event);
}

// This ledger has no definitions, so it keeps one site per kind whatever the stacks.
void Limit::ApplyLocked(const Event& event) {
  constexpr uint64_t kEventsBetweenCollections = 1 << 20;
  ledger_.Apply(event);
  if (++events_ % kEventsBetweenCollections == 0) ledger_.Collect({});
}

void Limit::Adjust(int device, size_t* free_bytes, size_t* total_bytes) {
  const uint64_t limit = Contexts::IsDevice(device) ? BytesFor(static_cast<int16_t>(device)) : 0;
  if (limit == 0) return;
  if (total_bytes != nullptr) *total_bytes = std::min<uint64_t>(*total_bytes, limit);
  if (free_bytes == nullptr) return;
  const std::lock_guard lock(mutex_);
  *free_bytes = std::min<uint64_t>(*free_bytes, limit - std::min(limit, Used(static_cast<int16_t>(device))));
}

}  // namespace vramtrace
