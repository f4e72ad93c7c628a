// The numbers that have a meaning of their own in a profile.
#pragma once

#include <cstdint>

namespace rankscope {

inline constexpr std::int32_t kNone = -1;      // does not apply
inline constexpr std::int32_t kAny = -2;       // MPI_ANY_SOURCE or MPI_ANY_TAG
inline constexpr std::int32_t kProcNull = -3;  // MPI_PROC_NULL

inline constexpr std::int64_t kSecondNs = 1'000'000'000;

}  // namespace rankscope
