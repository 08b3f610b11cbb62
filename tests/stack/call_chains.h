// Builds call stacks to order, from many distinct functions.
#pragma once

#include <alloca.h>

#include <array>
#include <cstddef>
#include <utility>

struct Link;
using LinkFunction = void (*)(const Link*);

// One frame of a chain. Each function calls the next link's, and the last does the work.
struct Link {
  LinkFunction function;
  size_t bytes = 0;  // For alloca.
};

inline void CallLink(const Link* link) { link->function(link); }

// Keeps a local alive across a call, and with it the frame. The number keeps functions from being merged.
template <size_t Number>
[[gnu::always_inline]] inline void KeepAlive(const void* local) {
  asm volatile("" : : "r"(local), "r"(Number) : "memory");
}

template <size_t Number, size_t Bytes = 8 + 16 * (Number % 4)>
void PlainFrame(const Link* link) {
  char local[Bytes];
  link[1].function(link + 1);
  KeepAlive<Number>(local);
}

template <size_t Number>
void AllocaFrame(const Link* link) {
  void* area = alloca(link->bytes);
  link[1].function(link + 1);
  KeepAlive<Number>(area);
}

template <size_t Number>
void AlignedFrame(const Link* link) {
  alignas(64) char local[64];
  link[1].function(link + 1);
  KeepAlive<Number>(local);
}

// GCC finds the caller of this one through a pointer saved in the frame.
template <size_t Number>
void AlignedAllocaFrame(const Link* link) {
  alignas(64) char local[64];
  void* area = alloca(link->bytes);
  link[1].function(link + 1);
  KeepAlive<Number>(local);
  KeepAlive<Number>(area);
}

template <size_t Count>
constexpr std::array<LinkFunction, Count> PlainFrames() {
  return []<size_t... Number>(std::index_sequence<Number...>) {
    return std::array<LinkFunction, Count>{PlainFrame<Number>...};
  }
  (std::make_index_sequence<Count>());
}
