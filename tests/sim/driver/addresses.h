// The simulated address space: untouched host memory, so that copies work and huge blocks cost nothing.
#pragma once

#include <cstdint>
#include <utility>

namespace sim {

// Addresses that are taken until this object ends. The next request that fits gets them again at once.
class AddressRange {
 public:
  static constexpr uint64_t kAlignment = 512;

  AddressRange() = default;
  // Throws CUDA_ERROR_OUT_OF_MEMORY if the host has no such range.
  explicit AddressRange(uint64_t bytes, uint64_t alignment = kAlignment);
  AddressRange(AddressRange&& other) noexcept { *this = std::move(other); }
  AddressRange& operator=(AddressRange&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~AddressRange();

  uint64_t start() const { return start_; }
  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t start_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace sim
