// What NVTX's calls mean for the recording, whichever of its many spellings the program used.
#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdint>

namespace vramtrace {

// A name in any of NVTX's forms.
struct Message {
  Message(const char* name) : narrow(name) {}
  Message(const wchar_t* name) : wide(name) {}
  Message(const nvtxEventAttributes_t* attributes);

  const char* narrow = nullptr;
  const wchar_t* wide = nullptr;
  const void* registered = nullptr;
};

// From then on, handles are another tool's and cannot be taken for pointers to our names.
void UseForeignHandles();

int PushRange(const void* domain, Message message) noexcept;
int PopRange(const void* domain) noexcept;
// `foreign_id` and `foreign_handle` are what a chained tool answered, or 0. The results are for the program.
uint64_t StartRange(const void* domain, Message message, uint64_t foreign_id) noexcept;
void EndRange(uint64_t id) noexcept;
void Mark(const void* domain, Message message) noexcept;
const void* Register(Message message, const void* foreign_handle) noexcept;
void NameThread(uint32_t thread, Message message) noexcept;

}  // namespace vramtrace
