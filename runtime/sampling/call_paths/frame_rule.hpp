// One step of unwinding: from a function's registers to its caller's.
#pragma once

#include <elfutils/libdw.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/sampling/call_paths/registers.hpp"

namespace rankscope::sampling {

// The top of a thread's stack, as the kernel copied it.
struct StackCopy {
  std::uint64_t address = 0;
  std::span<const std::byte> bytes;

  [[nodiscard]] std::optional<std::uint64_t> word_at(std::uint64_t where) const;
};

enum class Step : std::uint8_t { kCaller, kOutermost, kStuck };

// What libdw says of one address, kept because asking it costs many times more than applying it.
class FrameRule {
 public:
  // For code without unwind tables, which may still keep a frame pointer.
  FrameRule() = default;
  explicit FrameRule(Dwarf_Frame* frame);

  Step apply(Registers& registers, const StackCopy& stack) const;

  // Whether the caller was interrupted, so that its address is not one to return to.
  [[nodiscard]] bool is_signal_frame() const { return is_signal_frame_; }

 private:
  struct Operation {
    std::uint8_t atom;
    std::uint8_t reg;  // of DW_OP_bregx and DW_OP_regx
    std::int64_t operand;
  };
  struct Expression {
    std::uint8_t target = 0;  // the register it restores
    std::uint8_t first = 0, count = 0;
  };
  class Machine;

  Expression store(int target, std::span<const Dwarf_Op> operations);

  std::vector<Operation> operations_;
  std::vector<Expression> saved_;
  Expression frame_address_;
  int return_register_ = -1;
  bool is_outermost_ = false;
  bool is_signal_frame_ = false;
};

}  // namespace rankscope::sampling
