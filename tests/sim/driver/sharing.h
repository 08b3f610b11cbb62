// What travels between processes when memory is exported. The contents of the memory do not.
#pragma once

#include <cstdint>
#include <utility>

namespace sim {

struct Ticket {
  uint64_t exporter_pid;
  uint64_t serial;
  uint64_t bytes;
  int64_t device;
};

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_ = -1;
};

// Writes to `exported` a descriptor that carries the ticket. Returns its other end, for `is_still_open`.
Descriptor export_ticket(const Ticket& ticket, void* exported);
Ticket read_ticket(int exported);
// Whether any process still has a copy of the exported descriptor.
bool is_still_open(const Descriptor& other_end);

}  // namespace sim
