#include "shim/stack/frame_rule.h"

#include <array>
#include <utility>

#include "shim/stack/processor.h"

namespace vramtrace {
namespace {

// DW_CFA_*. The last three carry an operand in their low six bits.
enum Instruction : uint8_t {
  kNop = 0x00,
  kSetLoc = 0x01,
  kAdvanceLoc1 = 0x02,
  kAdvanceLoc2 = 0x03,
  kAdvanceLoc4 = 0x04,
  kOffsetExtended = 0x05,
  kRestoreExtended = 0x06,
  kUndefined = 0x07,
  kSameValue = 0x08,
  kRegister = 0x09,
  kRememberState = 0x0a,
  kRestoreState = 0x0b,
  kDefCfa = 0x0c,
  kDefCfaRegister = 0x0d,
  kDefCfaOffset = 0x0e,
  kDefCfaExpression = 0x0f,
  kExpression = 0x10,
  kOffsetExtendedSf = 0x11,
  kDefCfaSf = 0x12,
  kDefCfaOffsetSf = 0x13,
  kValOffset = 0x14,
  kValOffsetSf = 0x15,
  kValExpression = 0x16,
  kNegateRaState = 0x2d,
  kGnuArgsSize = 0x2e,
  kAdvanceLoc = 0x40,
  kOffset = 0x80,
  kRestore = 0xc0,
};

// DW_OP_*.
constexpr uint8_t kOpDeref = 0x06;
constexpr uint8_t kOpFpPlus = 0x70 + kFpRegister;

// Where a value of the caller's is kept.
struct Place {
  enum class Kind : uint8_t { kUnchanged, kNowhere, kNearCfa, kNearFp, kElsewhere };
  Kind kind = Kind::kUnchanged;
  int64_t offset = 0;
};

// One row of DWARF's table, less the registers that never lead to a caller.
struct Row {
  uint64_t cfa_register = 0;
  int64_t cfa_offset = 0;
  Place stored_cfa;  // Overrides the two above, unless kUnchanged.
  Place fp;
  Place sp;
  Place return_address;

  Place* Column(uint64_t number) {
    if (number == kFpRegister) return &fp;
    if (number == kSpRegister) return &sp;
    return number == kReturnAddressRegister ? &return_address : nullptr;
  }
};

// GCC describes a realigned frame with "rbp + n" and "*(rbp + n)"; no other expression is common at a call.
Place ReadExpression(DwarfReader& reader, bool dereferenced) {
  DwarfReader expression(reader.Take(reader.Unsigned()));
  if (expression.Byte() != kOpFpPlus) return {Place::Kind::kElsewhere};
  const int64_t offset = expression.Signed();
  if (dereferenced && expression.Byte() != kOpDeref) return {Place::Kind::kElsewhere};
  return {expression.AtEnd() && !expression.failed() ? Place::Kind::kNearFp : Place::Kind::kElsewhere,
          offset};
}

class RowFinder {
 public:
  RowFinder(const FunctionEntry& function, uintptr_t address)
      : function_(function), address_(address), location_(function.code.start) {}

  // Null if the instructions are beyond us.
  const Row* Find() {
    if (!Run(function_.common_instructions)) return nullptr;
    initial_ = row_;
    return Run(function_.instructions) ? &row_ : nullptr;
  }

 private:
  bool Run(AddressRange instructions) {
    DwarfReader reader(instructions);
    while (!reader.AtEnd() && location_ <= address_) {
      if (!Step(reader)) return false;
    }
    return !reader.failed();
  }

  bool Step(DwarfReader& reader) {
    const uint8_t code = reader.Byte();
    const uint8_t operand = code & 0x3f;
    switch (code < kAdvanceLoc ? code : code - operand) {
      case kNop:
        return true;
      case kNegateRaState:  // The unwinder takes the signature off every return address, signed or not.
        return kSignsReturnAddresses;
      case kGnuArgsSize:
        reader.Unsigned();
        return true;
      case kSetLoc:
        location_ = reader.Pointer(function_.pointer_encoding);
        return true;
      case kAdvanceLoc:
        return Advance(operand);
      case kAdvanceLoc1:
        return Advance(reader.Byte());
      case kAdvanceLoc2:
        return Advance(reader.Fixed<uint16_t>());
      case kAdvanceLoc4:
        return Advance(reader.Fixed<uint32_t>());
      case kOffset:
        return Set(operand, {Place::Kind::kNearCfa, Scaled(reader.Unsigned())});
      case kRestore:
        return Restore(operand);
      case kRememberState:
        if (remembered_count_ == remembered_.size()) return false;
        remembered_[remembered_count_++] = row_;
        return true;
      case kRestoreState:
        if (remembered_count_ == 0) return false;
        row_ = remembered_[--remembered_count_];
        return true;
      case kDefCfaOffset:
        row_.cfa_offset = static_cast<int64_t>(reader.Unsigned());
        return true;
      case kDefCfaOffsetSf:
        row_.cfa_offset = Scaled(reader.Signed());
        return true;
      case kDefCfaExpression:
        row_.stored_cfa = ReadExpression(reader, true);
        return true;
      default:
        return StepWithRegister(code, reader.Unsigned(), reader);
    }
  }

  bool StepWithRegister(uint8_t code, uint64_t number, DwarfReader& reader) {
    switch (code) {
      case kDefCfa:
        return DefineCfa(number, static_cast<int64_t>(reader.Unsigned()));
      case kDefCfaSf:
        return DefineCfa(number, Scaled(reader.Signed()));
      case kDefCfaRegister:
        return DefineCfa(number, row_.cfa_offset);
      case kOffsetExtended:
        return Set(number, {Place::Kind::kNearCfa, Scaled(reader.Unsigned())});
      case kOffsetExtendedSf:
        return Set(number, {Place::Kind::kNearCfa, Scaled(reader.Signed())});
      case kRestoreExtended:
        return Restore(number);
      case kUndefined:
        return Set(number, {Place::Kind::kNowhere});
      case kSameValue:
        return Set(number, {Place::Kind::kUnchanged});
      case kExpression:
        return Set(number, ReadExpression(reader, false));
      case kRegister:
      case kValOffset:
      case kValOffsetSf:
        reader.Signed();
        return Set(number, {Place::Kind::kElsewhere});
      case kValExpression:
        reader.Take(reader.Unsigned());
        return Set(number, {Place::Kind::kElsewhere});
      default:
        return false;
    }
  }

  int64_t Scaled(uint64_t factor) const { return static_cast<int64_t>(factor * function_.data_alignment); }

  bool Advance(uint64_t distance) {
    location_ += distance * function_.code_alignment;
    return true;
  }

  bool DefineCfa(uint64_t number, int64_t offset) {
    row_.cfa_register = number;
    row_.cfa_offset = offset;
    row_.stored_cfa = {};
    return true;
  }

  bool Set(uint64_t number, Place place) {
    if (Place* column = row_.Column(number)) *column = place;
    return true;
  }

  bool Restore(uint64_t number) {
    const Place* initial = initial_.Column(number);
    return initial == nullptr || Set(number, *initial);
  }

  const FunctionEntry& function_;
  const uintptr_t address_;
  uintptr_t location_;
  Row row_;
  Row initial_;
  std::array<Row, 4> remembered_;
  size_t remembered_count_ = 0;
};

FrameRule Reduce(const Row& row) {
  using enum Place::Kind;
  const auto rule = [&](FrameRule::Kind kind, int64_t cfa_offset) -> FrameRule {
    for (const int64_t offset : {cfa_offset, row.fp.offset, row.return_address.offset}) {
      if (!std::in_range<int32_t>(offset)) return {};
    }
    return {static_cast<int32_t>(cfa_offset), static_cast<int32_t>(row.fp.offset),
            static_cast<int32_t>(row.return_address.offset), kind};
  };
  if (row.return_address.kind == kNowhere) return {.kind = FrameRule::Kind::kOutermost};
  if (row.return_address.kind != kNearCfa || row.sp.kind != kUnchanged) return {};
  if (row.stored_cfa.kind == kNearFp && row.fp.kind == kNearFp)
    return rule(FrameRule::Kind::kRealigned, row.stored_cfa.offset);
  if (row.stored_cfa.kind != kUnchanged) return {};
  if (row.fp.kind != kUnchanged && (row.fp.kind != kNearCfa || row.fp.offset == 0)) return {};
  if (row.cfa_register == kSpRegister) return rule(FrameRule::Kind::kFromSp, row.cfa_offset);
  if (row.cfa_register == kFpRegister) return rule(FrameRule::Kind::kFromFp, row.cfa_offset);
  return {};
}

}  // namespace

FrameRule FrameRuleAt(const FunctionEntry& function, uintptr_t address) {
  if (function.status == FunctionEntry::Status::kUnreadable) return {};
  if (function.status == FunctionEntry::Status::kAbsent) return {.kind = FrameRule::Kind::kOutermost};
  if (function.is_signal_frame) return {.kind = FrameRule::Kind::kSignal};
  if (function.return_address_column != kReturnAddressRegister) return {};
  RowFinder finder(function, address);
  const Row* row = finder.Find();
  return row != nullptr ? Reduce(*row) : FrameRule{};
}

}  // namespace vramtrace
