// The writing end of a ring. One thread owns it at a time, and passes it on when it ends.
#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "collector/record/ring.h"
#include "collector/record/threads.h"

namespace vramtrace {

// What the producers and the flusher of one process share.
struct Exchange {
  alignas(64) std::atomic<uint64_t> next_sequence{1};
  alignas(64) std::atomic<bool> closing{false};  // The process is exiting, and the rings' files are going.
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
    std::array<uint64_t, kEventWords> payload;
    std::memcpy(payload.data(), &event, sizeof(event));
    Write(RingRecord::kEvent, payload);
    if (exchange_.closing.load(std::memory_order_relaxed)) FlushLateEvent();
  }

  // Definition records, at most kMaxDefinitionBytes, must come before the first event that uses them.
  void Define(std::string_view records, size_t pin = kNoPin, uint64_t id = 0);

  bool KnowsStack(uint64_t id) const {
    const uint64_t* ways = &stacks_[FirstWay(id)];
    return ways[0] == id || ways[1] == id || ways[2] == id || ways[3] == id;
  }
  void DefineStack(uint64_t id, std::string_view records);

  Ring& ring() const { return *ring_; }

  std::atomic<bool> in_use{true};

 private:
  static constexpr size_t kWays = 4;
  static size_t FirstWay(uint64_t id) { return id % (kStackPins / kWays) * kWays; }

  bool HasRoom(size_t words) { return head_ + words <= checked_until_ || MakeRoom(words); }
  bool MakeRoom(size_t words);
  void Drop();
  void FlushLateEvent();

  void Write(RingRecord type, std::span<const uint64_t> payload) {
    const size_t start = head_ & mask_;
    words_[start] = RingRecordWord(type, head_, payload);
    if (start + payload.size() <= mask_) {
      std::memcpy(&words_[start + 1], payload.data(), payload.size_bytes());
    } else {
      for (size_t i = 0; i < payload.size(); ++i) words_[(start + 1 + i) & mask_] = payload[i];
    }
    head_ += 1 + payload.size();
    header_.head.store(head_, std::memory_order_release);  // Pairs with the flusher's load of it.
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
  std::array<uint64_t, kStackPins> stacks_{};
};

}  // namespace vramtrace
