// One hooked call, from before the real function to after it.
//
// Hooks nest: the runtime calls the driver, and another interposer may stand between two of ours. The
// innermost hook records an allocation and the outermost a free, so each is counted once and in its true
// order. Where an interposer stands behind the runtime's hooks, those only name the driver's calls.
// Nothing here has a destructor, since a cancelled thread unwinds through the frames that hold it.
#pragma once

#include <type_traits>

#include "collector/format/event.h"
#include "shim/core/active_session.h"
#include "shim/core/record.h"
#include "shim/core/vendor.h"

namespace vramtrace {

inline constexpr int kSuccess = 0;
inline constexpr int kOutOfMemory = 2;  // In the driver and the runtime alike.

// The hooked function.
struct Api {
  uint16_t index;   // As in Event::api.
  bool is_runtime;  // Otherwise it is the driver's.
};

// A pointer or a handle, as an event holds it.
template <class T>
uint64_t Word(T handle) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<uintptr_t>(handle);
  } else {
    return static_cast<uint64_t>(handle);
  }
}

// A call that makes a block, an object or a link. It is recorded after the real call, once however many hooks
// it passes, and what a limit set aside for it is given back whatever the result.
class Acquisition {
 public:
  Acquisition(Api api, Kind kind, uint64_t size) noexcept;

  // Whether the real function may be called; if not, the hook fails with kOutOfMemory.
  bool Admit() noexcept { return !has_limit_ || AskLimit(); }
  bool HasLimit() const { return has_limit_; }
  // Records a failure, or returns true if the caller is to complete `event` and Commit it, or else Abandon
  // it.
  bool Succeeded(int result) noexcept;
  void Commit(uint64_t address) noexcept;
  [[gnu::noinline]] void Abandon() noexcept;

  void At(Place place) {
    event.context = place.context;
    event.device = place.device;
    placed_ = true;
  }

  Event event;
  Session* session;  // Null while there is none.

 private:
  void FindPlace() noexcept;
  bool AskLimit() noexcept;
  void SettleLimit(const Event* outcome) noexcept;
  [[gnu::noinline]] void Fail() noexcept;
  [[gnu::noinline]] void CommitUnderLimit(Detail detail) noexcept;

  Api api_;
  uint16_t outer_runtime_api_;
  bool has_limit_;
  bool placed_ = false;
  bool refused_ = false;
  bool admitted_ = false;
  uint64_t admitted_size_ = 0;
  uint64_t start_us_ = 0;
};

// A call that gives something up. It is recorded first, since another thread may get the address at once.
class Release {
 public:
  Release(Api api, const Event& event) noexcept : event_(event) { Begin(api); }
  // The common case, without a copy that would wait for the stores that built the event.
  Release(Api api, Kind kind, uint64_t address, uint64_t stream = 0) noexcept
      : event_{.address = address, .stream = stream, .type = EventType::kFree, .kind = kind} {
    Begin(api);
  }
  void Finish(int result) noexcept;
  // Takes it back although the call succeeded.
  void Cancel() noexcept;
  bool IsRecorded() const { return session_ != nullptr; }

 private:
  void Begin(Api api) noexcept;
  [[gnu::noinline]] void FinishUnusually(int result, uint32_t duration_us) noexcept;

  Session* session_ = nullptr;
  Event event_;
  uint64_t outer_pending_free_ = 0;
  bool names_inner_calls_ = false;
};

static_assert(std::is_trivially_destructible_v<Acquisition> && std::is_trivially_destructible_v<Release>);

// For the events that neither of those fits. It also tells the limit.
void RecordCall(Session& session, Api api, Event& event) noexcept;
void RecordFailedCall(Api api, int16_t device = kNoDevice) noexcept;

// Another library stands between our hooks and the runtime. It may serve a call from memory of any kind, or
// from a cache, so only the driver's hooks know what was taken, provided that the runtime's calls pass them.
void NoteRuntimeInterposer() noexcept;
void NoteRuntimeUsesDriverHooks() noexcept;

}  // namespace vramtrace
