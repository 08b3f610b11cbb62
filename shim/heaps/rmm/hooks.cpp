// A buffer's hooks stand outside those of the pool that serves it, and then the buffer is what is recorded.
// The pool's own record what is asked of it directly, as Thrust's temporaries are.
#include <bit>

#include "shim/core/session.h"
#include "shim/heaps/heap_call.h"
#include "shim/heaps/rmm/rmm_heap.h"
#include "shim/loader/exports.h"

// What follows "_ZN3rmm" and the release's namespace. Mangling refers back to earlier parts of a name by
// number, so the releases up to 26.06, which have no such namespace, spell the parameters differently.
#define VRAMTRACE_RMM_ALLOCATE "13device_buffer14allocate_asyncEm"
#define VRAMTRACE_RMM_DEALLOCATE "13device_buffer16deallocate_asyncEv"
#define VRAMTRACE_RMM_POOL "2mr6detail25pool_memory_resource_impl"
#define VRAMTRACE_RMM_TAKE(detail) VRAMTRACE_RMM_POOL "19allocate_from_blockERKN" detail "5blockEm"
#define VRAMTRACE_RMM_GIVE_BACK VRAMTRACE_RMM_POOL "10free_blockEPvm"
#define VRAMTRACE_RMM_EXPAND(detail, stream) \
  VRAMTRACE_RMM_POOL "11expand_poolEmRN" detail "20coalescing_free_listE" stream
#define VRAMTRACE_RMM_TRY_TO_EXPAND(stream) VRAMTRACE_RMM_POOL "13try_to_expandEmm" stream
#define VRAMTRACE_RMM_VIEW(rmm) "N" rmm "16cuda_stream_viewE"
#define VRAMTRACE_RMM_REF "N4cuda3__410stream_refE"  // From 26.10 on.

namespace vramtrace {
namespace {

constexpr std::string_view kRmmLibrary = "librmm";
constexpr std::string_view kRmmPrefix = "_ZN3rmm";

// "_ZN3rmm10_RMM_26_10", or only "_ZN3rmm".
std::string PrefixOf(std::string_view name) {
  const bool has_release = name.find("_RMM_") != std::string_view::npos;
  const size_t release_bytes = !has_release ? 0 : name[kRmmPrefix.size()] == '9' ? 1 + 9 : 2 + 10;
  return std::string(name.substr(0, kRmmPrefix.size() + release_bytes));
}

// Each of `rests` is one way to spell the same function.
std::string LackingAll(const char* name, const void* real, std::initializer_list<const char*> rests) {
  std::string lack;
  for (const char* rest : rests) {
    const std::string whole = PrefixOf(name) + rest;
    const char* names[] = {whole.c_str()};
    const std::string answer = Lacking(real, names);
    if (answer.empty()) return "";
    if (lack.empty()) lack = answer;
  }
  return lack;
}

std::string CheckBuffers(const char* name, const void* real) {
  // There the compiler may have inlined an allocation and not its free, or the reverse.
  if (LibraryAt(real, kRmmLibrary) == nullptr) return "has a copy of RMM built in";
  const std::string lack = LackingAll(name, real, {VRAMTRACE_RMM_ALLOCATE});
  return !lack.empty() ? lack : LackingAll(name, real, {VRAMTRACE_RMM_DEALLOCATE});
}

std::string CheckPools(const char* name, const void* real) {
  for (const std::string& lack :
       {CheckBuffers(name, real),
        LackingAll(name, real, {VRAMTRACE_RMM_TAKE("S2_"), VRAMTRACE_RMM_TAKE("S1_")}),
        LackingAll(name, real, {VRAMTRACE_RMM_GIVE_BACK}),
        LackingAll(name, real,
                   {VRAMTRACE_RMM_EXPAND("S2_", VRAMTRACE_RMM_REF),
                    VRAMTRACE_RMM_EXPAND("S2_", VRAMTRACE_RMM_VIEW("S0_")),
                    VRAMTRACE_RMM_EXPAND("S1_", VRAMTRACE_RMM_VIEW("S_"))})}) {
    if (!lack.empty()) return lack;
  }
  return "";
}

// The function that an export stands in front of. Its name arrives as the bits of a double, whose register is
// free in every signature and on every processor.
template <class Function>
struct Target {
  Target(double name_bits, const void* caller, LibraryCheck check) {
    const auto* name = std::bit_cast<const char*>(name_bits);
    real = Real<Function>(name, caller, kRmmLibrary);
    session = SessionFor(kRmmHeap, name, reinterpret_cast<const void*>(real), check);
  }
  Function* real;
  Session* session;
};

// rmm::device_buffer begins with its address, size, capacity and stream. From 26.06 on an alignment comes
// before the capacity, which has just become the size.
struct Buffer {
  uint64_t Stream() const {
    constexpr uint64_t kLastImplicitStream = 2;
    const bool has_alignment = words[0] != size || (words[1] == size && size > kLastImplicitStream);
    return !has_alignment ? words[1] : words[1] == size ? words[2] : 0;
  }
  const void* address;
  uint64_t size;
  uint64_t words[3];
};

// A pool's block, or a pair of them. It is returned through the caller's memory, and never copied on the way.
struct Blocks {
  Blocks(const Blocks&);
  const void* address;
};

// The function that is given the stream is inlined, but it asks for the stream's id unless that is the
// thread's own.
uint64_t TakeStreamOfRequest() { return std::exchange(this_thread.identified_stream, 0); }

void OnAllocate(Buffer* buffer, size_t size, double name) {
  const Target<void(Buffer*, size_t)> target(name, __builtin_return_address(0), CheckBuffers);
  if (target.session == nullptr || size == 0) return target.real(buffer, size);
  HeapCall call{*target.session, kRmmHeap, size};
  CallWithin(call, target.real, buffer, size);
  TakeStreamOfRequest();
  if (buffer->address == nullptr) return;
  const int16_t device = call.allocator != nullptr
                             ? LearnDevice(call.session, call.allocator, buffer->address)
                             : call.session.vendor->CurrentPlace().device;
  // Anything larger was for a resource in between, such as one that carves blocks of a fixed size.
  constexpr uint64_t kPoolAlignment = 256;
  const bool is_rounded = call.rounded_size >= size && call.rounded_size - size < kPoolAlignment;
  RecordBlock(call.session, HeapEvent(kRmmHeap, EventType::kAllocate, device),
              {buffer->address, is_rounded ? call.rounded_size : size, size, buffer->Stream()});
}

void OnDeallocate(Buffer* buffer, double name) {
  const Target<void(Buffer*)> target(name, __builtin_return_address(0), CheckBuffers);
  if (target.session == nullptr || buffer->address == nullptr) return target.real(buffer);
  RecordFree(*target.session, HeapEvent(kRmmHeap, EventType::kFree, kNoDevice), buffer->address);
  HeapCall call{*target.session, kRmmHeap};
  CallWithin(call, target.real, buffer);
  TakeStreamOfRequest();
}

// The pool has chosen `free`, holds its lock, and hands out the start of it.
Blocks OnTake(void* pool, const Blocks* free, size_t size, double name) {
  const Target<Blocks(void*, const Blocks*, size_t)> target(name, __builtin_return_address(0), CheckPools);
  if (HeapCall* call = target.session != nullptr ? CallInto(kRmmHeap) : nullptr) {
    call->allocator = pool;
    call->rounded_size = size;
  } else if (target.session != nullptr) {
    RecordBlock(*target.session,
                HeapEvent(kRmmHeap, EventType::kAllocate, LearnDevice(*target.session, pool, free->address)),
                {.address = free->address, .size = size, .stream = TakeStreamOfRequest()});
  }
  return target.real(pool, free, size);
}

Blocks OnGiveBack(void* pool, void* address, size_t size, double name) {
  const Target<Blocks(void*, void*, size_t)> target(name, __builtin_return_address(0), CheckPools);
  // A buffer's free has been recorded. Within a request, it is a callback that makes room.
  const HeapCall* call = CallInto(kRmmHeap);
  if (target.session != nullptr && (call == nullptr || call->size != 0))
    RecordFree(*target.session, HeapEvent(kRmmHeap, EventType::kFree, kNoDevice), address);
  TakeStreamOfRequest();
  return target.real(pool, address, size);
}

// Stands for expand_pool(size, free list, stream), and for try_to_expand(size, least size, stream), which the
// constructor calls too.
Blocks OnExpand(void* pool, size_t size, uintptr_t second, void* stream, double name) {
  const Target<Blocks(void*, size_t, uintptr_t, void*)> target(name, __builtin_return_address(0), CheckPools);
  if (target.session == nullptr) return target.real(pool, size, second, stream);
  if (HeapCall* outer = CallInto(kRmmHeap)) outer->allocator = pool;
  // This file has no cleanups, so after a failure the stream stays taken.
  struct StreamKeeper {
    ~StreamKeeper() { this_thread.identified_stream = kept; }
    uint64_t kept;
  };
  const StreamKeeper keeper{TakeStreamOfRequest()};
  HeapCall call{*target.session, kRmmHeap, size, pool};
  return CallWithin(call, target.real, pool, size, second, stream);
}

}  // namespace

std::string_view HomeOfRmmExport(std::string_view symbol) {
  const bool is_exported =
      symbol.starts_with(kRmmPrefix) &&
      FindBeside(symbol.data(), reinterpret_cast<const void*>(&HomeOfRmmExport)) != nullptr;
  return is_exported ? kRmmLibrary : "";
}

VRAMTRACE_ENTRY_POINTER(vramtrace_entry_rmm_allocate, &OnAllocate);
VRAMTRACE_ENTRY_POINTER(vramtrace_entry_rmm_deallocate, &OnDeallocate);
VRAMTRACE_ENTRY_POINTER(vramtrace_entry_rmm_take, &OnTake);
VRAMTRACE_ENTRY_POINTER(vramtrace_entry_rmm_give_back, &OnGiveBack);
VRAMTRACE_ENTRY_POINTER(vramtrace_entry_rmm_expand, &OnExpand);

// clang-format off
#define VRAMTRACE_RMM_EXPORT(release, rest, hook) \
  VRAMTRACE_EXPORT_WITH_NAME("_ZN3rmm" release rest, "vramtrace_entry_rmm_" hook)
#define VRAMTRACE_RMM_GROWTH(release, detail, stream)                           \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_EXPAND(detail, stream), "expand") \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_TRY_TO_EXPAND(stream), "expand")
#define VRAMTRACE_RMM_RELEASE(release, rmm, detail)                     \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_ALLOCATE, "allocate")     \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_DEALLOCATE, "deallocate") \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_TAKE(detail), "take")     \
  VRAMTRACE_RMM_EXPORT(release, VRAMTRACE_RMM_GIVE_BACK, "give_back")   \
  VRAMTRACE_RMM_GROWTH(release, detail, VRAMTRACE_RMM_VIEW(rmm))

// The loader knows no patterns, so the assembler writes out the names for each month up to the end of 2035.
asm(VRAMTRACE_RMM_RELEASE("", "S_", "S1_")
    ".macro vramtrace_rmm_release release\n"
    VRAMTRACE_RMM_RELEASE("\\release\\()", "S0_", "S2_")
    VRAMTRACE_RMM_GROWTH("\\release\\()", "S2_", VRAMTRACE_RMM_REF)
    ".endm\n"
    ".irp year, 26_, 27_, 28_, 29_, 30_, 31_, 32_, 33_, 34_, 35_\n"
    ".irp month, 1, 2, 3, 4, 5, 6, 7, 8, 9\n"
    "vramtrace_rmm_release 9_RMM_\\year\\month\n"
    ".endr\n"
    ".irp month, 10, 11, 12\n"
    "vramtrace_rmm_release 10_RMM_\\year\\month\n"
    ".endr\n"
    ".endr\n");
// clang-format on

}  // namespace vramtrace
