// The writing end of a ring. One thread holds it at a time; ProducerPool says which.
#pragma once

#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include "collector/record/ring.h"
#include "collector/record/threads.h"

namespace vramtrace {

// What the producers and the flusher of one process share.
struct Exchange {
  alignas(64) std::atomic<uint64_t> next_sequence{1};
  alignas(64) std::atomic<bool> closing{false};  // The process is exiting, and the rings' files are going.
  // The program has long been idle, and its next event must wake the flusher.
  std::atomic<bool> dozing{false};
  std::atomic<uint32_t> waiting_producers{0};
  std::atomic<uint64_t> dropped_before_any_ring{0};
  std::atomic<uint64_t> flush_requests{0};
  std::atomic<uint64_t> flushes_done{0};  // The latest request that has been served, or cannot be.
  Signal work;                            // Wakes the flusher.
  Signal progress;                        // The flusher has released slots or served a request.

  // Has all that is published written out. Returns whether that was done by the deadline.
  bool Flush(const std::function<uint64_t()>& deadline_us);
};

class Producer {
 public:
  Producer(std::unique_ptr<Ring> ring, Exchange& exchange);

  // Numbers the event and makes it survive the process. Waits while the ring is full.
  void Publish(Event& event) {
    if (!HasRoom(1 + kEventWords)) return Drop();
    // Numbering and publishing lie close together, which keeps events that arrive out of order rare.
    event.sequence = exchange_.next_sequence.fetch_add(1, std::memory_order_acq_rel);
    WriteEvent(event);
    if (exchange_.closing.load(std::memory_order_relaxed) || exchange_.dozing.load(std::memory_order_relaxed))
      CallFlusher();
  }

  // Definition records, at most kMaxDefinitionBytes, must come before the first event that uses them.
  void Define(std::string_view records, size_t slot = kNoSlot, uint64_t id = 0);

  bool KnowsStack(uint64_t id) const {
    const uint64_t* ways = &stacks_[FirstWay(id)];
    // With no branch on which way it is, which would be a guess each time.
    return int{ways[0] == id} + int{ways[1] == id} + int{ways[2] == id} + int{ways[3] == id} != 0;
  }
  // Only the id's low 16 bits matter.
  void PrefetchStack(uint64_t id) const { __builtin_prefetch(&stacks_[FirstWay(id)]); }
  void DefineStack(uint64_t id, std::string_view records);

  Ring& ring() const { return *ring_; }

  std::atomic<bool> in_use{true};
  const bool serves_program = !OwnThread::IsCurrent();
  // These are for whoever holds it.
  bool is_kept = false;
  uint32_t named_thread = 0;  // The one whose name kThreadSlot holds.

 private:
  static constexpr size_t kLineWords = 8;
  static constexpr size_t kClaimWords = 4 * kLineWords;
  static constexpr size_t kWays = 4;
  static size_t FirstWay(uint64_t id) { return id % (kStackSlots / kWays) * kWays; }

  bool HasRoom(size_t words) { return head_ + words <= checked_until_ || MakeRoom(words); }
  bool MakeRoom(size_t words);
  void Drop();
  void CallFlusher();

  void Write(RingRecord type, std::span<const uint64_t> payload);
  void WriteWrapped(const Event& event);

  void WriteEvent(const Event& event) {
    const size_t start = head_ & mask_;
    if (start + kEventWords > mask_) [[unlikely]]
      return WriteWrapped(event);
    const PackedEvent packed = PackEvent(event, words_ + start + 1);
    words_[start] = RingRecordWord(packed.type, head_, packed.length, packed.sum);
    head_ += 1 + packed.length;
    header_.head.store(head_, std::memory_order_release);  // Pairs with the flusher's load of it.
    // The flusher's core had these lines last, and numbering an event waits for every store before it.
    ClaimLine(&words_[(head_ + kClaimWords) & mask_]);
    ClaimLine(&words_[(head_ + kClaimWords + kLineWords) & mask_]);
  }

  static void ClaimLine(const uint64_t* word) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(*word));
#else
    __builtin_prefetch(word, 1);
#endif
  }

  std::unique_ptr<Ring> ring_;
  Exchange& exchange_;
  RingHeader& header_;
  uint64_t* words_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t checked_until_ = 0;  // Up to here there is room, and no need to wake the flusher.
  uint64_t gave_up_at_ = UINT64_MAX;
  size_t evictions_ = 0;
  std::vector<uint64_t> payload_;  // Only keeps its memory for reuse.
  alignas(64) std::array<uint64_t, kStackSlots> stacks_{};
};

}  // namespace vramtrace
