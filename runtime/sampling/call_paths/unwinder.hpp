// From a copy of a thread's registers and stack to a row of the tree of call paths.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/sampling/call_paths/modules.hpp"

namespace rankscope::sampling {

struct NativeFrame {
  Module* module = nullptr;
  std::optional<CodePoint> point;
  std::uint64_t program_counter = 0, stack_pointer = 0;  // 0 for one that a tail call had left
};

struct Walk {
  std::vector<NativeFrame> frames;  // innermost first
  bool is_whole = false;
  bool met_unknown_code = false;
};

class Unwinder {
 public:
  // What the registers are of.
  enum class Start : std::uint8_t {
    kInterrupted,
    kBlocked,   // Only the stack pointer and the program counter are known.
    kReturning  // They are a caller's, as they will be after the call.
  };

  Unwinder(drain::Recording& recording, Modules& modules)
      : recording_(recording), modules_(modules) {}

  // Good until the next call. `pid` need not be alive any more. It stops a few frames into `last`.
  const Walk& walk(AddressSpace& space, int pid, Registers registers, const StackCopy& stack,
                   Start start, const Module* last = nullptr);

  // Each gives a row of Catalog::stacks.
  int path(const Walk& walk);
  int extend(int path, std::span<const NativeFrame> frames);
  int extend(int path, std::string_view label);  // with a frame that is no function
  int site(AddressSpace& space, int pid, std::uint64_t return_address);

 private:
  void add_callee(AddressSpace& space, int pid, std::uint64_t return_address,
                  std::optional<std::uint64_t> running);
  static std::uint64_t find_frame_pointer(AddressSpace& space, int pid, const StackCopy& stack,
                                          std::uint64_t from, std::uint64_t function);

  drain::Recording& recording_;
  Modules& modules_;
  Walk walk_;
};

}  // namespace rankscope::sampling
