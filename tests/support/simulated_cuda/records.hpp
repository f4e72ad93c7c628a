#pragma once

#include <cupti_activity.h>

#include <cstddef>
#include <cstdint>

#include "tests/support/simulated_cuda/simulation.hpp"

namespace simulated {

CUpti_ActivityKind kind_of(const Activity& activity);

// The size of its record in the release that this is compiled against.
std::size_t record_bytes(const Activity& activity);

// Writes that record. It points into `activity`.
void write_record(const Activity& activity, std::uint32_t thread, std::uint8_t* place);

}  // namespace simulated
