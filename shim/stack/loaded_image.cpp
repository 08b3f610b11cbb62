#include "shim/stack/loaded_image.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "shim/loader/symbols.h"
#include "shim/stack/fork_gate.h"
#include "shim/stack/memory.h"

namespace vramtrace {
namespace {

// glibc's `struct dl_find_object`, which older headers lack.
struct FoundObject {
  uint64_t flags;
  uintptr_t map_start;
  uintptr_t map_end;
  const link_map* map;
  uint64_t rest[12];
};
using FindObject = int (*)(uintptr_t address, FoundObject* found);

constinit std::atomic<FindObject> find_object = nullptr;

// Empty unless the program headers are where linkers put them. patchelf, for one, may move them.
std::span<const ElfW(Phdr)> UsualSegments(const FoundObject& found) {
  constexpr size_t kSmallestPage = 4096;
  if (found.map->l_name[0] == '\0') {
    return {reinterpret_cast<const ElfW(Phdr)*>(getauxval(AT_PHDR)), getauxval(AT_PHNUM)};
  }
  if (found.map_start % kSmallestPage != 0) return {};
  const auto header = Peek<ElfW(Ehdr)>(found.map_start);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  if (header.e_phoff + header.e_phnum * sizeof(ElfW(Phdr)) > kSmallestPage) return {};
  return {reinterpret_cast<const ElfW(Phdr)*>(found.map_start + header.e_phoff), header.e_phnum};
}

bool IsMapped(const LoadedImage& image, uintptr_t address) {
  return std::any_of(image.segments.begin(), image.segments.end(), [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && address - image.bias - segment.p_vaddr < segment.p_memsz;
  });
}

std::optional<LoadedImage> SearchAllImages(uintptr_t address) {
  struct Search {
    uintptr_t address;
    std::optional<LoadedImage> image;
  } search{address, std::nullopt};
  const auto visit = [](dl_phdr_info* info, size_t, void* argument) {
    auto& wanted = *static_cast<Search*>(argument);
    const LoadedImage image{info->dlpi_name, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
    if (!IsMapped(image, wanted.address)) return 0;
    wanted.image = image;
    return 1;
  };
  const ForkGate gate;
  dl_iterate_phdr(visit, &search);
  return search.image;
}

std::string_view FindBuildIdNote(AddressRange notes, size_t alignment) {
  const auto align = [alignment](uintptr_t address) { return (address + alignment - 1) & ~(alignment - 1); };
  for (uintptr_t next = notes.start; next + sizeof(ElfW(Nhdr)) <= notes.end;) {
    const auto note = Peek<ElfW(Nhdr)>(next);
    const uintptr_t name = next + sizeof note;
    const uintptr_t contents = align(name + note.n_namesz);
    if (contents + note.n_descsz > notes.end) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(reinterpret_cast<const char*>(name), ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
      return {reinterpret_cast<const char*>(contents), note.n_descsz};
    }
    next = align(contents + note.n_descsz);
  }
  return {};
}

}  // namespace

AddressRange LoadedImage::Extent() const {
  AddressRange extent{UINTPTR_MAX, 0};
  for (const auto& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    extent.start = std::min(extent.start, bias + segment.p_vaddr);
    extent.end = std::max(extent.end, bias + segment.p_vaddr + segment.p_memsz);
  }
  return extent;
}

uintptr_t LoadedImage::EhFrameHeader() const {
  for (const auto& segment : segments) {
    if (segment.p_type == PT_GNU_EH_FRAME) return bias + segment.p_vaddr;
  }
  return 0;
}

std::string_view LoadedImage::BuildId() const {
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const AddressRange notes{bias + segment.p_vaddr, bias + segment.p_vaddr + segment.p_memsz};
    if (!IsMapped(*this, notes.start) || !IsMapped(*this, notes.end - 1)) continue;
    const std::string_view id = FindBuildIdNote(notes, segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return {};
}

void PrepareImageLookup() {
  if (find_object != nullptr) return;
  find_object = reinterpret_cast<FindObject>(FindAnywhere("_dl_find_object"));
}

void UseLockingImageLookupForTest() { find_object = nullptr; }

std::optional<LoadedImage> FindImage(uintptr_t address) {
  if (const FindObject find = find_object.load(std::memory_order_relaxed)) {
    FoundObject found{};
    if (find(address, &found) != 0) return std::nullopt;
    const LoadedImage image{found.map->l_name, found.map->l_addr, UsualSegments(found)};
    if (IsMapped(image, address)) return image;
  }
  return SearchAllImages(address);
}

}  // namespace vramtrace
