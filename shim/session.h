// Whether this process is being recorded, and all that the shim knows about it if so.
#pragma once

#include <atomic>
#include <string>

namespace vramtrace {

struct DeviceInfo;
struct Session;

// Points into a page that a fork wipes, so that a child never finds its parent's session.
extern constinit std::atomic<std::atomic<Session*>*> session_slot;

// Null until recording starts. A session is never destroyed: CUDA calls come until the very end.
inline Session* ActiveSession() {
  return session_slot.load(std::memory_order_acquire)->load(std::memory_order_acquire);
}

// Starts recording, if that has not been tried yet. Call only once CUDA has shown itself initialised.
Session* StartSession() noexcept;

// Call once for each device, after defining it. Does not wait.
void OnDeviceFirstUsed(Session& session, const DeviceInfo& device) noexcept;

// Something that reports should say about this recording. Before it starts, a few are kept for then.
void AddNote(std::string_view kind, std::string_view message, bool is_warning) noexcept;

}  // namespace vramtrace
