#include "shim/cuda/pools.h"

#include <sched.h>

#include "collector/base/arithmetic.h"
#include "collector/base/clock.h"
#include "shim/core/record.h"
#include "shim/cuda/cuda_state.h"
#include "shim/cuda/newer_cuda.h"

namespace vramtrace {
namespace {

constexpr uint64_t kLongestSpinUs = 1'000'000;

template <class Condition>
void SpinUntil(Condition&& done) {
  for (const uint64_t start_us = NowUs(); !done() && NowUs() - start_us < kLongestSpinUs;) sched_yield();
}

bool HoldsDeviceMemory(const Pools::Pool& pool) { return TraitsOf(pool.kind).level == Level::kSubAllocation; }

}  // namespace

Kind PoolBlockKind(const CUmemLocation& location, CUmemAllocationType type) {
  if (type == CU_MEM_ALLOCATION_TYPE_MANAGED) return Kind::kManaged;
  return DeviceAt(location) != kNoDevice ? Kind::kPoolBlock : Kind::kPinned;
}

Pools::Pool* Pools::Learn(CUmemoryPool handle, Kind kind, int device) {
  Pool* pool = table_.Find(handle);
  if (pool != nullptr || handle == nullptr) return pool;
  // Two threads that meet a pool together must not count its reserve twice.
  SpinUntil([&] { return !learning_.exchange(true); });
  pool = table_.Find(handle);
  if (pool == nullptr) {
    pool = table_.Add(handle, [&](Pool& entry) {
      entry.id = next_id_++;
      entry.kind = kind;
      entry.device =
          static_cast<int16_t>(kind == Kind::kPinned || kind == Kind::kManaged ? kNoDevice : device);
      entry.reserved_bytes = entry.release_threshold = 0;
    });
  }
  learning_ = false;
  return pool;
}

Pools::Pool* Pools::CurrentOf(int device) {
  CUmemoryPool handle = nullptr;
  const RelaxedMode relaxed(cuda_.driver);
  return cuda_.driver.device_pool(&handle, device) ? Learn(handle, Kind::kPoolBlock, device) : nullptr;
}

Pools::Pool* Pools::LearnUnseen(CUmemoryPool handle, int device) {
  for (int other = 0; other < kMaxDevices && Find(handle) == nullptr; ++other) {
    if (other != device && cuda_.contexts.IsIntroduced(other)) CurrentOf(other);
  }
  return Learn(handle, Kind::kPoolBlock, device);
}

Pools::Pool* Pools::GraphMemoryOf(int device) {
  if (!IsDevice(device)) return nullptr;
  return Learn(reinterpret_cast<CUmemoryPool>(&graph_handles_[device]), Kind::kGraphBlock, device);
}

void Pools::Hide(Pool& pool) {
  history_.ForgetBlocks();  // Its last ones may be freed when another pool has its index.
  ForgetRepeats();
  pool.handle = &table_;
  SpinUntil([&] { return pool.reads_wanted == 0; });
}

void Pools::Destroy(Pool& pool) {
  if (HoldsDeviceMemory(pool)) RecordReserve(pool, flag::kRelease);
  pool.handle = nullptr;
}

// One thread at a time reads a pool, and reads again for any that came meanwhile. So readings are published
// in the order that they were taken, and the program's threads never wait for each other.
void Pools::Observe(Pool& pool, bool even_if_same) {
  if (!HoldsDeviceMemory(pool) || cuda_.IsAnyCaptureOpen()) return;
  const int in_background = OwnThread::IsCurrent() ? 1 : 0;
  pool.background_readers += in_background;
  if (pool.reads_wanted++ == 0) {
    ReadForAll(pool, even_if_same);
  } else if (in_background == 0) {
    // Left to our own thread, this reading could come after the program's next trim, and miss a peak.
    SpinUntil([&] { return pool.background_readers == 0; });
  }
  pool.background_readers -= in_background;
}

void Pools::ReadForAll(Pool& pool, bool even_if_same) {
  uint32_t served = 0;
  do {
    served = pool.reads_wanted;
    Read(pool, even_if_same);
  } while (pool.reads_wanted.fetch_sub(served) != served);
}

void Pools::Read(Pool& pool, bool even_if_same) {
  const Driver& driver = cuda_.driver;
  auto* const handle = static_cast<CUmemoryPool>(const_cast<void*>(table_.HandleOf(pool)));
  if (handle == nullptr) return;
  cuuint64_t bytes = 0;
  pool.has_repeated = false;
  const RelaxedMode relaxed(driver);
  const bool known =
      pool.kind == Kind::kGraphBlock
          ? driver.graph_memory_attribute(pool.device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes)
          : driver.pool_attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
  if (known && bytes < pool.reserved_bytes) ForgetRepeats();
  if (known && (pool.reserved_bytes.exchange(bytes) != bytes || (even_if_same && bytes != 0)))
    RecordReserve(pool, 0);
}

void Pools::RecordReserve(const Pool& pool, uint16_t flags) {
  Event event{.size = pool.reserved_bytes,
              .pool = pool.id,
              .threshold = pool.release_threshold,
              .flags = flags,
              .device = pool.device,
              .type = EventType::kReserve,
              .kind = pool.kind};
  Record(cuda_.session, event, Detail::kRange);
}

void Pools::ObserveAfter(uint64_t request, const Event& block) {
  const std::span<Pool> pools = table_.Used();
  const auto pool = std::ranges::find(pools, block.pool, [](const Pool& it) { return it.id.load(); });
  if (pool == pools.end()) return;
  const auto index = static_cast<size_t>(pool - pools.begin());
  if (CountFree(block.address)) ForgetRepeats();
  const uint64_t used_bytes = pool->used_bytes += block.size;
  history_.Hold(block.address, {index, block.size});
  Observe(*pool);
  if (cuda_.IsAnyCaptureOpen()) return;
  pool->most_used_bytes = std::max(pool->most_used_bytes.load(), used_bytes);
  history_.Remember(request, index);
}

const Pools::Pool* Pools::CountIfRepeat(uint64_t request, uint64_t address, uint64_t bytes) {
  // The block that was there went by another call, such as cuMemFree, so the pool was never as full as it
  // seemed.
  if (CountFree(address)) ForgetRepeats();
  const size_t index = history_.PoolOf(request).value_or(SIZE_MAX);
  if (index >= table_.Used().size()) return nullptr;
  Pool& pool = table_.Used()[index];
  if (pool.used_bytes + bytes > pool.most_used_bytes) return nullptr;
  pool.used_bytes += bytes;
  history_.Hold(address, {index, bytes});
  if (!pool.has_repeated) pool.has_repeated = true;
  return &pool;
}

bool Pools::CountFree(uint64_t address) {
  const auto [index, bytes] = history_.Drop(address);
  if (index < table_.Used().size()) table_.Used()[index].used_bytes -= bytes;
  return bytes != 0;
}

void Pools::ForgetRepeats() {
  history_.ForgetRequests();
  for (Pool& pool : table_.Used()) pool.most_used_bytes = 0;
}

void Pools::ObserveRepeated() {
  for (Pool& pool : table_.Used()) {
    if (pool.has_repeated.load(std::memory_order_relaxed)) Observe(pool);
  }
}

void Pools::ObserveAll() {
  for (Pool& pool : table_.Used()) Observe(pool);
}

void Pools::ObserveAfterSync() {
  for (Pool& pool : table_.Used()) {
    if (pool.kind == Kind::kPoolBlock && pool.reserved_bytes > pool.release_threshold) Observe(pool);
  }
}

uint64_t Pools::TrimAll(int device) {
  uint64_t released = 0;
  for (Pool& pool : table_.Used()) {
    if (pool.kind != Kind::kPoolBlock || pool.device != device) continue;
    Observe(pool);
    // Taking the reader's turn keeps the pool from being destroyed meanwhile.
    uint32_t idle = 0;
    SpinUntil([&] { return pool.reads_wanted.compare_exchange_strong(idle = 0, 1); });
    if (idle != 0) continue;
    const uint64_t before = pool.reserved_bytes;
    auto* const handle = static_cast<CUmemoryPool>(const_cast<void*>(table_.HandleOf(pool)));
    if (handle != nullptr && !cuda_.IsAnyCaptureOpen()) {
      const RelaxedMode relaxed(cuda_.driver);
      cuda_.driver.trim_pool(handle, 0);
    }
    pool.reads_wanted = 0;
    Observe(pool);
    released += SaturatingSub(before, pool.reserved_bytes);
  }
  return released;
}

}  // namespace vramtrace
