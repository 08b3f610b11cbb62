#include "shim/core/thread_recorder.h"

#include <sys/prctl.h>

namespace vramtrace {
namespace {

constexpr uint64_t kEventsBeforeKeepingARing = 1024;

}  // namespace

constinit thread_local ThreadSlots this_thread;

ThreadRecorder& ThreadRecorder::Create() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit pthread_key_t key{};
  static constinit bool has_key = false;
  pthread_once(&once, [] { has_key = pthread_key_create(&key, OnThreadEnd) == 0; });
  this_thread.recorder = new ThreadRecorder;
  // A call from a later destructor comes back here, and the key's destructor then runs again.
  if (has_key) pthread_setspecific(key, this_thread.recorder);
  return *this_thread.recorder;
}

void ThreadRecorder::OnThreadEnd(void* recorder) {
  this_thread.busy = false;
  WithThreadRecorder([](ThreadRecorder& thread) {
    Session* session = ActiveSession();
    if (session == nullptr || session != thread.session_ || !thread.Attach(*session)) return;
    thread.returns_ring_ = !OwnThread::IsCurrent();
    thread.ranges.CloseAll();
    Event end{.type = EventType::kThreadEnd};
    thread.Publish(end);
  });
  this_thread.recorder = nullptr;
  delete static_cast<ThreadRecorder*>(recorder);
}

// Also in a forked child, whose one thread comes with its parent's state.
void ThreadRecorder::Join(Session& session) {
  session_ = &session;
  producer_ = last_producer_ = nullptr;
  rings_taken_ = 0;
  info_.id = CurrentThreadId();
  is_name_defined_ = false;
  ranges.ForgetAnnouncements();
  waiting_callers_ = {};
}

bool ThreadRecorder::TakeRing(Session& session) {
  if (session_ != &session) Join(session);
  Recorder& recorder = *session.recorder;
  const bool is_own_thread = OwnThread::IsCurrent();
  if (is_own_thread && rings_taken_++ != 0) return false;
  Producer* producer = is_own_thread ? recorder.AddProducer() : recorder.producers().Borrow(last_producer_);
  if (producer == nullptr) return false;
  // From here, running out of memory must still give the ring back.
  last_producer_ = producer;
  returns_ring_ = !is_own_thread;
  std::unique_ptr<StackTaker>& taker = session.stack_takers[producer->ring().header().index];
  if (!taker) taker = std::make_unique<StackTaker>();
  stack_taker_ = taker.get();
  producer_ = producer;
  if (!is_name_defined_ || producer->named_thread != info_.id) DefineName();
  if (returns_ring_ && ++rings_taken_ >= kEventsBeforeKeepingARing)
    returns_ring_ = !recorder.producers().Keep(*producer);
  return true;
}

void ThreadRecorder::GiveRingBack() {
  const ErrnoGuard errno_guard;
  session_->recorder->producers().GiveBack(*last_producer_);
  producer_ = nullptr;
  returns_ring_ = false;
}

void ThreadRecorder::Rename(std::string_view name) {
  info_.name = name;
  has_given_name_ = !name.empty();
  is_name_defined_ = false;
  Session* session = ActiveSession();
  if (session != nullptr && session == session_ && Attach(*session) && !is_name_defined_) DefineName();
}

void ThreadRecorder::DefineName() {
  if (!is_name_defined_) info_.version = ++session_->thread_names;
  if (!is_name_defined_ && !has_given_name_) {
    char name[17]{};
    prctl(PR_GET_NAME, name);
    info_.name = name;
  }
  scratch.clear();
  WireWriter(scratch).Record(RecordType::kThread, info_);
  producer_->Define(scratch, kThreadSlot, info_.id);
  producer_->named_thread = info_.id;
  is_name_defined_ = true;
}

void ThreadRecorder::Publish(Event& event) {
  event.thread = info_.id;
  if (event.time_us == 0) event.time_us = this_thread.clock.NowUs();
  producer_->Publish(event);
}

void ThreadRecorder::DefineStack(uint64_t id) {
  scratch.clear();
  stack_taker_->Describe(scratch);
  producer_->DefineStack(id, scratch);
}

void ThreadRecorder::Record(Event& event, Detail detail) {
  const WaitingCaller* caller =
      this_thread.is_worker ? session_->waiting_callers.OnlyOne(waiting_callers_) : nullptr;
  if (detail != Detail::kBare) event.range = ranges.Announce(caller != nullptr ? caller->range : 0);
  if (detail == Detail::kRangeAndStack && !session_->paused.load(std::memory_order_relaxed)) {
    event.stack = stack_taker_->Take(caller != nullptr ? caller->frames.get() : nullptr);
    if (event.stack != 0 && !producer_->KnowsStack(event.stack)) [[unlikely]]
      DefineStack(event.stack);
    producer_->PrefetchStack(stack_taker_->likely_next_id());
    if (caller != nullptr) event.flags |= flag::kBorrowed;
  }
  Publish(event);
}

namespace {

template <class Prepare>
void PrepareAndRecord(Session& session, Event& event, Detail detail, Prepare&& prepare) noexcept {
  bool published = false;
  WithThreadRecorder([&](ThreadRecorder& thread) {
    if (!thread.Attach(session)) return;
    prepare(thread);
    thread.Record(event, detail);
    published = true;
  });
  if (!published) session.recorder->CountDroppedEvent();
}

}  // namespace

// As one function, since each frame of ours is one more for the stack's memo to check.
[[gnu::flatten]] void Record(Session& session, Event& event, Detail detail) noexcept {
  PrepareAndRecord(session, event, detail, [](ThreadRecorder&) {});
}

// Both must go into one ring, whose slot keeps the text until the event is applied.
void RecordWithText(Session& session, Event& event, Detail detail, std::string_view text) noexcept {
  PrepareAndRecord(session, event, detail, [&](ThreadRecorder& thread) {
    if (text.empty()) return;
    event.context = HashBytes(text) | 1;
    thread.scratch.clear();
    WireWriter(thread.scratch).Record(RecordType::kText, Text{event.context, std::string(text)});
    thread.producer().Define(thread.scratch, kTextSlot, event.context);
  });
}

void Define(Session& session, std::string_view records) noexcept {
  WithThreadRecorder([&](ThreadRecorder& thread) {
    if (thread.Attach(session)) thread.producer().Define(records);
  });
}

}  // namespace vramtrace
