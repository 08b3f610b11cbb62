#include "tests/sim/common/ledger.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <ctime>

namespace sim {
namespace {

std::atomic<Ledger*> mapped_ledger;

// The same in every library of a process, and different after an exec, which keeps the pid.
uint32_t program_image_id() {
  const auto* random = reinterpret_cast<const unsigned char*>(getauxval(AT_RANDOM));
  uint32_t id = 0;
  for (int i = 0; i < 16; ++i) id = id * 16777619 + random[i];
  return id;
}

int open_ledger_file(const char* folder) {
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%s/%d-%08x.ledger", folder, getpid(), program_image_id());
  mkdir(folder, 0777);
  const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0 || ftruncate(file, sizeof(Ledger)) != 0) die("cannot create the ledger", path);
  return file;
}

Ledger* map_ledger() {
  const int saved_errno = errno;
  const char* folder = settings().ledger_folder;
  const int file = folder != nullptr ? open_ledger_file(folder) : -1;
  void* memory = mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE,
                      file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
  if (memory == MAP_FAILED) die("cannot map the ledger", "CUDASIM_LEDGER");
  if (file >= 0) close(file);

  auto* fresh = static_cast<Ledger*>(memory);
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint64_t unset = 0;
  fresh->started_ns.compare_exchange_strong(unset, now.tv_sec * 1'000'000'000 + now.tv_nsec);
  fresh->pid = getpid();
  errno = saved_errno;
  return fresh;
}

[[gnu::constructor]] void give_children_their_own_ledger() {
  pthread_atfork(nullptr, nullptr, [] { mapped_ledger = nullptr; });
}

}  // namespace

Ledger& ledger() {
  Ledger* current = mapped_ledger.load(std::memory_order_acquire);
  if (current != nullptr) return *current;
  Ledger* fresh = map_ledger();
  if (mapped_ledger.compare_exchange_strong(current, fresh)) return *fresh;
  munmap(fresh, sizeof(Ledger));
  return *current;
}

void count_call(const EntryPoint& entry) {
  if (settings().ledger_folder == nullptr) return;
  for (uint64_t slot = entry.key;; ++slot) {
    CallCounter& counter = ledger().calls[slot % Ledger::kCounters];
    uint64_t owner = counter.key.load(std::memory_order_relaxed);
    if (owner == 0 && counter.key.compare_exchange_strong(owner, entry.key)) {
      std::snprintf(counter.name, sizeof counter.name, "%s", entry.name);
      owner = entry.key;
    }
    if (owner == entry.key) {
      counter.count.fetch_add(1, std::memory_order_relaxed);
      return;
    }
  }
}

void record_violation(const char* function, const char* what) {
  Ledger& book = ledger();
  if (book.violation_count == Ledger::kMaxViolations) return;
  std::snprintf(book.violations[book.violation_count], sizeof book.violations[0], "%s %s", function, what);
  ++book.violation_count;
}

}  // namespace sim
