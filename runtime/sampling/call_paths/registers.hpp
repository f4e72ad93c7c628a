// All that call-path sampling knows of the processor.
#pragma once

#include <array>
#include <cstdint>

namespace rankscope::sampling {

// Registers go by their DWARF numbers. kSampledRegisters is perf's mask, and kSampledOrder says
// which register each of its bits is. kPreserved are those a caller may rely on.
#if defined(__x86_64__)
constexpr int kFramePointer = 6;
constexpr int kStackPointer = 7;
constexpr int kProgramCounter = 16;
constexpr std::uint64_t kSampledRegisters = 0xff'01ff;
inline constexpr std::array kSampledOrder = {0, 3, 2,  1,  4,  5,  6,  7, 16,
                                             8, 9, 10, 11, 12, 13, 14, 15};
inline constexpr std::array kPreserved = {3, 6, 12, 13, 14, 15};
constexpr std::uint64_t kCodeAddressMask = ~0ULL;
constexpr bool kFramePointerEndsFrame = true;  // Only the return address lies above the saved one.
#elif defined(__aarch64__)
constexpr int kFramePointer = 29;
constexpr int kStackPointer = 31;
constexpr int kProgramCounter = 32;
constexpr std::uint64_t kSampledRegisters = (1ULL << 33) - 1;
inline constexpr std::array kSampledOrder = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                             11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                             22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32};
inline constexpr std::array kPreserved = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29};
constexpr std::uint64_t kCodeAddressMask = (1ULL << 48) - 1;  // above it, a pointer's signature
constexpr bool kFramePointerEndsFrame = false;
#endif

using Registers = std::array<std::uint64_t, kSampledOrder.size()>;

}  // namespace rankscope::sampling
