// What PyTorch's calls mean for the recording.
#pragma once

#include <cstdint>

namespace vramtrace {

// A negative size is a free.
void RecordTensor(const void* address, int64_t size, int device) noexcept;
void RecordTorchOom(int64_t size, int device) noexcept;
void EnterBackward() noexcept;
void BecomeBackwardWorker() noexcept;
void LeaveBackward() noexcept;

}  // namespace vramtrace
