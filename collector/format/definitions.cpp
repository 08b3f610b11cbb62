#include "collector/format/definitions.h"

#include <algorithm>

#include "collector/base/units.h"
#include "collector/format/read_limits.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxNotes = 64;
// Also ends the walk when a damaged file makes a range its own ancestor.
constexpr size_t kMaxRangeDepth = 1024;

template <class T>
bool AddOnce(IdMap<T>& table, T definition) {
  const uint64_t id = definition.id;
  return id != 0 && table.try_emplace(id, std::move(definition)).second;
}

template <class T>
std::vector<std::string> NamesUpward(const IdMap<T>& table, uint64_t id) {
  std::vector<std::string> names;
  for (auto node = table.find(id); node != table.end() && names.size() < kMaxRangeDepth;
       node = table.find(node->second.parent)) {
    names.push_back(node->second.name);
  }
  std::reverse(names.begin(), names.end());
  return names;
}

template <class T>
void AddAncestors(const IdMap<T>& table, IdSet& ids) {
  for (const auto& [id, node] : table) {
    if (!ids.contains(id)) continue;
    auto ancestor = table.find(node.parent);
    while (ancestor != table.end() && ids.insert(ancestor->first).second) {
      ancestor = table.find(ancestor->second.parent);
    }
  }
}

template <class T>
void EraseOthers(IdMap<T>& table, const IdSet& ids) {
  table.EraseIf([&](const auto& entry) { return !ids.contains(entry.first); });
}

// These pass a request on for their callers, or its failure.
bool IsForwardingLibrary(std::string_view library) {
  constexpr std::string_view kNames[] = {"libcudart", "libcuda.", "libffi",
                                         "_ctypes",   "libgcc_s", "libstdc++"};
  return std::ranges::any_of(kNames, [&](std::string_view name) { return library.starts_with(name); });
}

void AddNumber(std::string_view name, RangeNumbers& numbers) {
  const std::string_view digits = name.substr(name.find_last_not_of("0123456789") + 1);
  auto* unused = std::ranges::find(numbers, 0U);
  if (digits.empty() || unused == numbers.end()) return;
  *unused = std::min<uint64_t>(ParseCount(digits).value_or(UINT32_MAX), UINT32_MAX - 1) + 1;
}

}  // namespace

std::string FoldNumbers(std::string_view name) {
  std::string folded;
  bool in_number = false;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !in_number) folded.push_back(is_digit ? '#' : letter);
    in_number = is_digit;
  }
  return folded;
}

bool Definitions::Absorb(RecordType type, std::string_view body) {
  switch (type) {
    case RecordType::kText:
      return AddOnce(texts_, Decode<Text>(body));
    case RecordType::kModule:
      return AddOnce(modules_, Decode<Module>(body));
    case RecordType::kStack:
      return AddStack(Decode<StackRecord>(body));
    case RecordType::kRange:
      return AddRange(Decode<RangeNode>(body));
    case RecordType::kPath:
      return AddOnce(paths_, Decode<RangePath>(body));
    case RecordType::kThread: {
      const auto thread = Decode<ThreadInfo>(body);
      ThreadInfo& known = threads_[thread.id];
      if (thread.version < known.version) return false;
      known = thread;
      return true;
    }
    case RecordType::kDevice: {
      const auto device = Decode<DeviceInfo>(body);
      devices_[device.ordinal] = device;
      return true;
    }
    case RecordType::kNote:
      return AddNote(Decode<Note>(body));
    case RecordType::kHeap: {
      const auto heap = Decode<HeapInfo>(body);
      if (!AddHeap(heap)) return false;
      registered_heaps_.push_back(heap.id);
      return true;
    }
    default:
      return false;
  }
}

void Definitions::SetHeaps(const std::vector<HeapInfo>& heaps) {
  for (const HeapInfo& heap : heaps) AddHeap(heap);
}

bool Definitions::AddHeap(const HeapInfo& heap) {
  if (ValidHeapOrNone(heap.id) == kNoHeap || heap.parent >= heap.id || FindHeap(heap.id) != nullptr)
    return false;
  heaps_.resize(std::max<size_t>(heaps_.size(), heap.id + 1));
  heaps_[heap.id] = heap;
  if (heap.parent != kNoHeap) parents_ |= uint64_t{1} << heap.parent;
  return true;
}

HeapId Definitions::HeapOfKind(Kind kind) const {
  for (const HeapInfo& heap : heaps_) {
    if (heap.kind == kind && kind != Kind::kHeapBlock) return heap.id;
  }
  return kNoHeap;
}

HeapId Definitions::HeapThatAsked(const Event& request) const {
  if (ValidHeapOrNone(request.heap) != kNoHeap) return request.heap;
  const Stack* stack = FindStack(request.stack);
  return stack != nullptr && stack->heap != kNoHeap ? stack->heap : HeapOfKind(request.kind);
}

uint32_t Definitions::NumberOf(const StackFrame& frame) {
  if (const uint32_t* known = Find(frame_numbers_, frame.Hash())) return *known;
  if (unused_frame_numbers_.empty()) {
    unused_frame_numbers_.push_back(frames_.size());
    frames_.emplace_back();
  }
  const uint32_t number = unused_frame_numbers_.back();
  unused_frame_numbers_.pop_back();
  frames_[number] = frame;
  frame_numbers_.Add(frame.Hash(), number);
  return number;
}

std::vector<StackFrame> Definitions::FramesOf(const Stack& stack) const {
  std::vector<StackFrame> frames;
  frames.reserve(stack.frames.size());
  for (const uint32_t number : stack.frames) frames.push_back(frames_[number]);
  return frames;
}

bool Definitions::AddStack(const StackRecord& record) {
  if (record.id == 0 || stacks_.contains(record.id)) return false;
  Stack stack{.frames = std::vector<uint32_t>(record.frames.size())};
  stack.python_frames.reserve(std::ranges::count_if(record.frames, &StackFrame::IsPython));
  for (size_t i = record.frames.size(); i-- > 0;) {
    const StackFrame& frame = record.frames[i];
    stack.frames[i] = NumberOf(frame);
    if (frame.IsPython()) {
      stack.python_frames.push_back(stack.frames[i]);
      stack.group = Mix(Mix(Mix(stack.group, frame.file), frame.function), frame.offset);
    }
  }
  const auto asker = std::ranges::find_if(record.frames, [&](const StackFrame& frame) {
    const Module* module = FindModule(frame.module);
    return module != nullptr && !IsForwardingLibrary(module->Name());
  });
  if (asker != record.frames.end()) stack.library = asker->module;
  if (stack.python_frames.empty()) stack.group = record.id;
  if (const Module* library = FindModule(stack.library)) {
    for (const HeapInfo& heap : heaps_) {
      if (!heap.library.empty() && library->Name().starts_with(heap.library)) stack.heap = heap.id;
    }
  }
  stacks_.Add(record.id, std::move(stack));
  return true;
}

bool Definitions::AddRange(RangeNode range) {
  const RangeNode* parent = FindRange(range.parent);
  RangePath path{0, parent != nullptr ? parent->path : 0, FoldNumbers(range.name)};
  range.path = path.id = Mix(path.parent, HashBytes(path.name));
  AddOnce(paths_, std::move(path));
  if (parent != nullptr) range.numbers = parent->numbers;
  AddNumber(range.name, range.numbers);
  return AddOnce(ranges_, std::move(range));
}

bool Definitions::AddNote(Note note) {
  if (notes_.size() >= kMaxNotes || std::find(notes_.begin(), notes_.end(), note) != notes_.end())
    return false;
  notes_.push_back(std::move(note));
  return true;
}

const DeviceInfo* Definitions::FindDevice(int ordinal) const {
  const auto found = devices_.find(ordinal);
  return found == devices_.end() ? nullptr : &found->second;
}

std::string_view Definitions::TextOf(uint64_t id) const {
  const Text* text = Find(texts_, id);
  return text != nullptr ? text->text : std::string_view();
}

std::string_view Definitions::ThreadName(uint32_t thread) const {
  const ThreadInfo* info = Find(threads_, thread);
  return info != nullptr ? info->name : std::string_view();
}

std::vector<std::string> Definitions::RangeNames(uint64_t range) const { return NamesUpward(ranges_, range); }
std::vector<std::string> Definitions::PathNames(uint64_t path) const { return NamesUpward(paths_, path); }

size_t Definitions::size() const {
  return texts_.size() + stacks_.size() + ranges_.size() + paths_.size() + threads_.size();
}

std::vector<const RangeNode*> Definitions::RangesInOrder() const {
  std::vector<const RangeNode*> ordered;
  ordered.reserve(ranges_.size());
  for (const auto& [id, range] : ranges_) ordered.push_back(&range);
  // A parent is numbered before its children.
  std::sort(ordered.begin(), ordered.end(), [](const auto* a, const auto* b) { return a->id < b->id; });
  return ordered;
}

void Definitions::KeepOnly(IdSet ids) {
  AddAncestors(ranges_, ids);
  EraseOthers(ranges_, ids);
  for (const auto& [id, range] : ranges_) ids.insert({range.path, range.thread});
  AddAncestors(paths_, ids);
  EraseOthers(paths_, ids);
  EraseOthers(threads_, ids);
  EraseOthers(stacks_, ids);
  std::vector<bool> is_used(frames_.size());
  for (const auto& [id, stack] : stacks_) {
    for (const uint32_t number : stack.frames) is_used[number] = true;
  }
  for (const auto& [hash, number] : frame_numbers_) {
    const StackFrame& frame = frames_[number];
    if (is_used[number]) {
      ids.insert({frame.module, frame.function, frame.file});
    } else {
      unused_frame_numbers_.push_back(number);
    }
  }
  frame_numbers_.EraseIf([&](const auto& entry) { return !is_used[entry.second]; });
  EraseOthers(modules_, ids);
  EraseOthers(texts_, ids);
}

}  // namespace vramtrace
