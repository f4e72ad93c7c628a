// Where each release of CPython keeps what a call path needs, on 64-bit Linux. A test holds these
// offsets against each release's own headers.
#pragma once

#include <cstdint>

namespace rankscope::sampling::python {

struct Layout {
  int minor;
  // From 3.13 on, the offsets marked * can change with the patch release, so these only say where
  // `_Py_DebugOffsets` gives them.
  struct {
    std::uint32_t interpreter;  // *
    std::uint32_t gil;          // 0 where each interpreter has its own
  } runtime;
  struct {
    std::uint32_t threads;     // *
    std::uint32_t gc;          // *
    std::uint32_t collecting;  // * counted from `gc`
    std::uint32_t gil;         // *
  } interpreter;
  struct {
    std::uint32_t frame;
    int frame_in_cframe;  // -1 where `frame` leads straight to it
    std::uint32_t id;     // the kernel's, or in 3.10 the pthread_t
  } thread;
  struct {
    std::uint32_t previous, code, instruction;
    std::uint32_t owner;  // 0 where no frame is the interpreter's own
  } frame;
  struct {
    std::uint32_t file, name, first_line, lines, instructions;
  } code;
  struct {
    std::uint32_t ascii, compact;  // where the characters of each kind of string begin
  } text;

  [[nodiscard]] constexpr bool has_debug_offsets() const { return minor >= 13; }
};

inline constexpr Layout kLayouts[] = {
    {10,
     {40, 352},
     {8, 0, 816, 0},
     {24, -1, 176},
     {24, 32, 96, 0},
     {104, 112, 40, 120, 0},
     {48, 72}},
    {11,
     {48, 360},
     {16, 0, 848, 0},
     {56, 8, 160},
     {48, 32, 56, 0},
     {112, 128, 72, 136, 184},
     {48, 72}},
    {12,
     {48, 0},
     {72, 0, 312, 1040},
     {56, 0, 144},
     {8, 0, 56, 70},
     {112, 128, 68, 136, 192},
     {40, 56}},
    {13,
     {40, 0},
     {72, 80, 576, 120},
     {72, -1, 160},
     {8, 0, 56, 70},
     {112, 128, 68, 136, 200},
     {40, 56}},
    {14,
     {40, 0},
     {72, 88, 656, 128},
     {72, -1, 160},
     {8, 0, 56, 74},
     {112, 128, 68, 136, 208},
     {40, 56}},
};

// These are the same in all of them.
constexpr std::uint32_t kType = 8, kLength = 16, kBytesData = 32, kTextState = 32;
constexpr std::uint32_t kNextThread = 8, kThreadsInterpreter = 16;
constexpr std::uint32_t kGilHolder = 8, kGilBytes = 208;
constexpr std::uint32_t kIsFreeThreaded = 16;  // in `_Py_DebugOffsets`
constexpr std::uint8_t kFirstInternalOwner = 3;

}  // namespace rankscope::sampling::python
