// CUPTI's memory activity. Records wait here until a flush, or until a worker finds a buffer's worth.
#include <cupti_activity.h>
#include <cupti_version.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/sim/common/settings.h"
#include "tests/sim/machine/activity.h"

namespace {

using sim::machine::Action;
using sim::machine::Activity;
using sim::machine::MemoryKind;

constexpr size_t kRecordsPerDelivery = 1024;

union Record {
  CUpti_Activity header;
  CUpti_ActivityMemory4 memory;
  CUpti_ActivityMemoryPool3 pool;
};

struct State {
  std::atomic<bool> subscribed, memory_enabled, pools_enabled;
  std::atomic<CUpti_BuffersCallbackRequestFunc> request_buffer;
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete_buffer;
  std::atomic<uint32_t> flush_period_ms, last_correlation;
  std::atomic<size_t> dropped_records;
  std::mutex delivery_lock;  // keeps buffers in order
  std::mutex pending_lock;
  std::condition_variable wake_worker;
  std::vector<Record> pending;
};

// The worker outlives static destructors.
State& state = *new State;

size_t size_of(const CUpti_Activity& record) {
  return record.kind == CUPTI_ACTIVITY_KIND_MEMORY2 ? sizeof(Record::memory) : sizeof(Record::pool);
}

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

CUpti_ActivityMemory4 memory_record(const Activity& activity) {
  constexpr CUpti_ActivityMemoryKind kKinds[] = {
      CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, CUPTI_ACTIVITY_MEMORY_KIND_ARRAY, CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
      CUPTI_ACTIVITY_MEMORY_KIND_MANAGED, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC};
  CUpti_ActivityMemory4 record{.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                               .memoryOperationType = activity.action == Action::kAllocate
                                                          ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
                                                          : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
                               .memoryKind = kKinds[static_cast<int>(activity.kind)],
                               .correlationId = ++state.last_correlation,
                               .address = activity.address,
                               .bytes = activity.bytes,
                               .timestamp = now_ns(),
                               .processId = static_cast<uint32_t>(getpid()),
                               .deviceId = static_cast<uint32_t>(activity.ordinal),
                               .contextId = static_cast<uint32_t>(activity.context_id),
                               .streamId = CUPTI_INVALID_STREAM_ID,
                               .name = activity.kind == MemoryKind::kStatic ? "simulated_variable" : nullptr};
  if (activity.pool.handle != 0) {
    record.isAsync = 1;
    record.memoryPoolConfig.memoryPoolType = CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL;
    record.memoryPoolConfig.address = activity.pool.handle;
    record.memoryPoolConfig.releaseThreshold = activity.pool.release_threshold;
    record.memoryPoolConfig.pool.size = activity.pool.reserved_bytes;
    record.memoryPoolConfig.utilizedSize = activity.pool.used_bytes;
  }
  return record;
}

CUpti_ActivityMemoryPool3 pool_record(const Activity& activity) {
  auto operation = CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_TRIMMED;
  if (activity.action == Action::kCreatePool) operation = CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_CREATED;
  if (activity.action == Action::kDestroyPool)
    operation = CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED;
  return {.kind = CUPTI_ACTIVITY_KIND_MEMORY_POOL,
          .memoryPoolOperationType = operation,
          .memoryPoolType = CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL,
          .correlationId = ++state.last_correlation,
          .processId = static_cast<uint32_t>(getpid()),
          .deviceId = static_cast<uint32_t>(activity.ordinal),
          .address = activity.pool.handle,
          .size = activity.pool.reserved_bytes,
          .releaseThreshold = activity.pool.release_threshold,
          .timestamp = now_ns(),
          .utilizedSize = activity.pool.used_bytes,
          .isManagedPool = activity.kind == MemoryKind::kManaged};
}

void on_activity(const Activity& activity) {
  const bool is_block = activity.action == Action::kAllocate || activity.action == Action::kRelease;
  if (!(is_block ? state.memory_enabled : state.pools_enabled)) return;
  const std::lock_guard lock(state.pending_lock);
  state.pending.push_back(is_block ? Record{.memory = memory_record(activity)}
                                   : Record{.pool = pool_record(activity)});
  if (state.pending.size() == kRecordsPerDelivery) state.wake_worker.notify_one();
}

std::vector<Record> take_pending() {
  std::vector<Record> records;
  const std::lock_guard lock(state.pending_lock);
  records.swap(state.pending);
  return records;
}

// If the client gives no buffer that holds a record, the rest are dropped.
void deliver() {
  const std::lock_guard lock(state.delivery_lock);
  const std::vector<Record> records = take_pending();
  auto next = records.begin();
  while (next != records.end() && state.request_buffer != nullptr) {
    uint8_t* buffer = nullptr;
    size_t capacity = 0;
    size_t record_limit = 0;
    state.request_buffer.load()(&buffer, &capacity, &record_limit);
    if (buffer == nullptr) break;
    size_t used = 0;
    for (size_t count = 0; next != records.end() && used + size_of(next->header) <= capacity; ++next) {
      if (record_limit != 0 && count++ == record_limit) break;
      std::memcpy(buffer + used, &*next, size_of(next->header));
      used += size_of(next->header);
    }
    state.complete_buffer.load()(nullptr, 0, buffer, capacity, used);
    if (used == 0) break;
  }
  state.dropped_records += records.end() - next;
}

[[noreturn]] void work() {
  while (true) {
    std::unique_lock lock(state.pending_lock);
    const uint32_t period = state.flush_period_ms;
    const auto is_due = [&] {
      return state.pending.size() >= kRecordsPerDelivery || state.flush_period_ms != period;
    };
    if (period == 0) {
      state.wake_worker.wait(lock, is_due);
    } else {
      state.wake_worker.wait_for(lock, std::chrono::milliseconds(period), is_due);
    }
    lock.unlock();
    deliver();
  }
}

// The worker blocks all signals, so that it takes none of the program's.
void start_worker() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(work).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  sim::machine::listen(on_activity);
}

// Other kinds are accepted, and nothing of those kinds ever happens.
CUptiResult set_enabled(CUpti_ActivityKind kind, bool enabled) {
  if (sim::settings().cupti_taken) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  static std::once_flag started;
  std::call_once(started, start_worker);
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY2) state.memory_enabled = enabled;
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY_POOL) state.pools_enabled = enabled;
  return CUPTI_SUCCESS;
}

}  // namespace

extern "C" {

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_SUCCESS ? "CUPTI_SUCCESS" : "CUPTI_ERROR_UNKNOWN";
  if (result == CUPTI_ERROR_NOT_SUPPORTED) *text = "CUPTI_ERROR_NOT_SUPPORTED";
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    *text = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  *timestamp = now_ns();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc, void*) {
  if (subscriber == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (sim::settings().cupti_taken || state.subscribed.exchange(true)) {
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
  const bool is_ours = subscriber == reinterpret_cast<CUpti_SubscriberHandle>(&state);
  return is_ours && state.subscribed.exchange(false) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (request == nullptr || complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  state.complete_buffer = complete;
  state.request_buffer = request;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return set_enabled(kind, true); }

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return set_enabled(kind, false); }

CUptiResult cuptiActivityFlushAll(uint32_t) {
  if (state.request_buffer == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  deliver();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushPeriod(uint32_t milliseconds) {
  const std::lock_guard lock(state.pending_lock);
  state.flush_period_ms = milliseconds;
  state.wake_worker.notify_one();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes, CUpti_Activity** record) {
  uint8_t* next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + size_of(**record);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  *dropped = state.dropped_records.exchange(0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  state.subscribed = state.memory_enabled = state.pools_enabled = false;
  take_pending();
  return CUPTI_SUCCESS;
}

}  // extern "C"
