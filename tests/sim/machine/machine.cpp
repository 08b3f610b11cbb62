#include "tests/sim/machine/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "tests/sim/common/settings.h"

namespace sim::machine {
namespace {

constexpr int kSeats = 1024;

// One process's use of the machine. Its owner holds a record lock on the byte of the seat's number. The
// kernel drops that lock at death or exec, and then the seat's memory no longer counts.
struct Seat {
  std::atomic<int> pid;
  std::atomic<int> contexts[kMaxDevices];
  std::atomic<uint64_t> bytes[kMaxDevices];
};

struct Seats {
  std::atomic<int> ever_used;
  Seat seats[kSeats];
};

struct Table {
  int file;  // -1 when this process has the machine to itself
  Seats* shared;
};

Table open_table() {
  const char* path = settings().shared_file;
  if (path == nullptr)
    return {-1, static_cast<Seats*>(mmap(nullptr, sizeof(Seats), PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))};
  const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0 || ftruncate(file, sizeof(Seats)) != 0) die("cannot open the shared machine", path);
  return {file,
          static_cast<Seats*>(mmap(nullptr, sizeof(Seats), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0))};
}

const Table& table() {
  static const Table opened = open_table();
  if (opened.shared == MAP_FAILED) die("cannot map the machine", "CUDASIM_SHARED");
  return opened;
}

// A raw system call, because fcntl is a cancellation point and this runs in a destructor.
bool lock_byte(int command, short type, int byte, short* holder = nullptr) {
  if (table().file < 0) return true;
  flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  const int saved_errno = errno;
  long result = 0;
  do {
    result = syscall(SYS_fcntl, table().file, command, &lock);
  } while (result != 0 && errno == EINTR);
  errno = saved_errno;
  if (holder != nullptr) *holder = lock.l_type;
  return result == 0;
}

// Keeps other processes from taking memory or a seat.
struct MachineLock {
  MachineLock() { lock_byte(F_SETLKW, F_WRLCK, kSeats); }
  ~MachineLock() { lock_byte(F_SETLK, F_UNLCK, kSeats); }
};

std::atomic<int> own_seat_number{-1};

bool is_occupied(int number) {
  if (number == own_seat_number) return true;
  short holder = F_UNLCK;
  lock_byte(F_GETLK, F_WRLCK, number, &holder);
  return holder != F_UNLCK;
}

void claim_seat() {
  const MachineLock lock;
  Seats& shared = *table().shared;
  for (int number = 0; number < kSeats; ++number) {
    if (is_occupied(number)) continue;
    Seat& seat = shared.seats[number];
    for (auto& contexts : seat.contexts) contexts = 0;
    for (auto& bytes : seat.bytes) bytes = 0;
    seat.pid = getpid();
    lock_byte(F_SETLK, F_WRLCK, number);
    if (number >= shared.ever_used) shared.ever_used = number + 1;
    own_seat_number = number;
    return;
  }
  die("too many processes", "CUDASIM_SHARED");
}

Seat& own_seat() {
  if (own_seat_number < 0) claim_seat();
  return table().shared->seats[own_seat_number];
}

template <typename Visit>
void for_each_tenant(int device, Visit visit) {
  const Seats& shared = *table().shared;
  for (int number = 0; number < shared.ever_used; ++number) {
    const Seat& seat = shared.seats[number];
    const uint64_t bytes = seat.bytes[device];
    if ((bytes > 0 || seat.contexts[device] > 0) && is_occupied(number)) visit(Tenant{seat.pid, bytes});
  }
}

}  // namespace

std::array<unsigned char, 16> uuid(int device) {
  const auto number = static_cast<unsigned char>(device);
  return {0xc0, 0xda, 0x51, number, 0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef, 0x00, 0x00, 0x00, number};
}

std::string uuid_text(int device) {
  std::string text = "GPU";
  int position = 0;
  for (const unsigned char byte : uuid(device)) {
    if (position == 0 || position == 4 || position == 6 || position == 8 || position == 10) text += '-';
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
    ++position;
  }
  return text;
}

int device_at(const char* pci_address) {
  unsigned bus = 0;
  unsigned slot = 0;
  if (std::sscanf(pci_address, "%*x:%x:%x", &bus, &slot) != 2) return -1;
  const int device = static_cast<int>(bus) - pci_bus(0);
  return device >= 0 && device < settings().devices ? device : -1;
}

bool take(int device, uint64_t bytes) {
  Seat& seat = own_seat();
  const MachineLock lock;
  const uint64_t used = used_bytes(device);
  if (used > settings().capacity || bytes > settings().capacity - used) return false;
  seat.bytes[device] += bytes;
  return true;
}

void give_back(int device, uint64_t bytes) { own_seat().bytes[device] -= bytes; }

void count_context(int device, int change) { own_seat().contexts[device] += change; }

std::vector<Tenant> tenants(int device) {
  std::vector<Tenant> found;
  for_each_tenant(device, [&](Tenant tenant) { found.push_back(tenant); });
  return found;
}

uint64_t used_bytes(int device) {
  uint64_t total = 0;
  for_each_tenant(device, [&](Tenant tenant) { total += tenant.bytes; });
  return total;
}

}  // namespace sim::machine
