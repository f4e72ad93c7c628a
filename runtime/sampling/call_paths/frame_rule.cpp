#include "runtime/sampling/call_paths/frame_rule.hpp"

#include <dwarf.h>

#include <algorithm>
#include <cstring>

namespace rankscope::sampling {
namespace {

constexpr std::size_t kMaxOperations = 255;
constexpr std::size_t kRegisterCount = std::tuple_size_v<Registers>;

std::optional<std::uint64_t> combine(std::uint8_t atom, std::uint64_t left, std::uint64_t right) {
  switch (atom) {
    case DW_OP_plus:
      return left + right;
    case DW_OP_minus:
      return left - right;
    case DW_OP_mul:
      return left * right;
    case DW_OP_and:
      return left & right;
    case DW_OP_or:
      return left | right;
    case DW_OP_shl:
      return right < 64 ? left << right : 0;
    case DW_OP_ge:
      return static_cast<std::int64_t>(left) >= static_cast<std::int64_t>(right) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

Step follow_frame_pointer(Registers& registers, const StackCopy& stack) {
  const std::uint64_t frame = registers[kFramePointer];
  const auto caller_frame = stack.word_at(frame);
  const auto return_address = stack.word_at(frame + 8);
  if (!caller_frame || !return_address || frame < registers[kStackPointer]) return Step::kStuck;
  registers[kFramePointer] = *caller_frame;
  registers[kStackPointer] = frame + 16;
  registers[kProgramCounter] = *return_address & kCodeAddressMask;
  return Step::kCaller;
}

}  // namespace

std::optional<std::uint64_t> StackCopy::word_at(std::uint64_t where) const {
  std::uint64_t word = 0;
  const std::uint64_t offset = where - address;
  if (bytes.size() < sizeof word || offset > bytes.size() - sizeof word) return std::nullopt;
  std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

// Runs the DWARF operations that compilers put in unwind tables: offsets, and what realigned
// stacks, linkage tables and signal frames need.
class FrameRule::Machine {
 public:
  Machine(const FrameRule& rule, const Registers& registers, const StackCopy& stack)
      : rule_(rule), registers_(registers), stack_(stack) {}

  std::optional<std::uint64_t> find_frame_address() {
    const auto address = run(rule_.frame_address_);
    frame_address_ = address.value_or(0);
    return address;
  }

  std::optional<std::uint64_t> restore(Expression expression) {
    const auto result = run(expression);
    return result && !is_value_ ? stack_.word_at(*result) : result;
  }

 private:
  std::optional<std::uint64_t> run(Expression expression) {
    depth_ = 0;
    is_value_ = false;
    for (const Operation& operation :
         std::span(rule_.operations_).subspan(expression.first, expression.count)) {
      if (!execute(operation)) return std::nullopt;
    }
    return pop();
  }

  bool execute(const Operation& operation) {
    switch (operation.atom) {
      case DW_OP_call_frame_cfa:
        return push(frame_address_);
      case DW_OP_consts:
        return push(operation.operand);
      case DW_OP_regx:
        is_value_ = true;
        [[fallthrough]];
      case DW_OP_bregx:
        return operation.reg < kRegisterCount &&
               push(registers_[operation.reg] + operation.operand);
      case DW_OP_stack_value:
        is_value_ = true;
        return true;
      default:
        break;
    }
    const auto top = pop();
    if (!top) return false;
    if (operation.atom == DW_OP_plus_uconst) return push(*top + operation.operand);
    if (operation.atom == DW_OP_deref) return push(stack_.word_at(*top));
    if (operation.atom == DW_OP_drop) return true;
    const auto below = pop();
    return below && push(combine(operation.atom, *below, *top));
  }

  bool push(std::optional<std::uint64_t> value) {
    if (!value || depth_ == values_.size()) return false;
    values_[depth_++] = *value;
    return true;
  }

  std::optional<std::uint64_t> pop() {
    if (depth_ == 0) return std::nullopt;
    return values_[--depth_];
  }

  const FrameRule& rule_;
  const Registers& registers_;
  const StackCopy& stack_;
  std::uint64_t frame_address_ = 0;
  std::array<std::uint64_t, 8> values_{};
  std::size_t depth_ = 0;
  bool is_value_ = false;
};

FrameRule::FrameRule(Dwarf_Frame* frame) {
  const int return_register = dwarf_frame_info(frame, nullptr, nullptr, &is_signal_frame_);
  Dwarf_Op* operations = nullptr;
  std::size_t count = 0;
  if (return_register < 0 || static_cast<std::size_t>(return_register) >= kRegisterCount ||
      dwarf_frame_cfa(frame, &operations, &count) != 0) {
    return;
  }
  return_register_ = return_register;
  frame_address_ = store(kStackPointer, {operations, count});

  for (int reg = 0; reg < static_cast<int>(kRegisterCount); ++reg) {
    const bool matters = reg == return_register || std::ranges::count(kPreserved, reg) > 0;
    if (!matters && !is_signal_frame_) continue;
    std::array<Dwarf_Op, 3> scratch{};
    if (dwarf_frame_register(frame, reg, scratch.data(), &operations, &count) != 0) continue;
    if (count > 0) saved_.push_back(store(reg, {operations, count}));
    // No operations at all: undefined if libdw gave a pointer, else unchanged.
    if (count == 0 && operations != nullptr && reg == return_register) is_outermost_ = true;
  }
  operations_.shrink_to_fit();
}

// Folds the many spellings of a register and of a constant into one each.
FrameRule::Expression FrameRule::store(int target, std::span<const Dwarf_Op> operations) {
  Expression expression{.target = static_cast<std::uint8_t>(target)};
  if (operations_.size() + operations.size() > kMaxOperations) return expression;
  expression.first = operations_.size();
  expression.count = operations.size();
  for (const Dwarf_Op& given : operations) {
    const std::uint8_t atom = given.atom;
    Operation folded{atom, 0, static_cast<std::int64_t>(given.number)};
    if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
      folded = {DW_OP_bregx, static_cast<std::uint8_t>(atom - DW_OP_breg0), folded.operand};
    } else if (atom == DW_OP_bregx || atom == DW_OP_regx) {
      folded.reg = std::min<Dwarf_Word>(given.number, kRegisterCount);
      folded.operand = atom == DW_OP_bregx ? static_cast<std::int64_t>(given.number2) : 0;
    } else if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) {
      folded = {DW_OP_consts, 0, atom - DW_OP_lit0};
    } else if (atom >= DW_OP_const1u && atom <= DW_OP_consts) {
      folded.atom = DW_OP_consts;
    }
    operations_.push_back(folded);
  }
  return expression;
}

Step FrameRule::apply(Registers& registers, const StackCopy& stack) const {
  if (is_outermost_) return Step::kOutermost;
  if (return_register_ < 0) return follow_frame_pointer(registers, stack);

  Machine machine(*this, registers, stack);
  const auto frame_address = machine.find_frame_address();
  if (!frame_address) return Step::kStuck;
  Registers caller = registers;
  caller[kStackPointer] = *frame_address;
  for (const Expression& saved : saved_) {
    // In an epilogue the tables still name the slot of a register that has been popped. The slot
    // is then outside the copy, and the register holds the value.
    const auto value = machine.restore(saved);
    if (value) caller[saved.target] = *value;
    if (!value && saved.target == return_register_) return Step::kStuck;
  }
  caller[kProgramCounter] = caller[return_register_] & kCodeAddressMask;
  if (caller[kProgramCounter] == 0) return Step::kOutermost;
  if (caller[kProgramCounter] == registers[kProgramCounter] &&
      caller[kStackPointer] == registers[kStackPointer]) {
    return Step::kStuck;
  }
  registers = caller;
  return Step::kCaller;
}

}  // namespace rankscope::sampling
