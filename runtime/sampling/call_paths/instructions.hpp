// Reads a call instruction in a live process.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace rankscope::sampling {

// The function that the call before that address goes to, past any linkage table, or 0 if it goes
// through a register. Nothing if there is no call, or the process cannot be read.
std::optional<std::uint64_t> decode_call(int pid, std::uint64_t return_address,
                                         const std::function<bool(std::uint64_t)>& is_code);

}  // namespace rankscope::sampling
