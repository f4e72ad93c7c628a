// Lets a unit test drive the libFuzzer target that it is linked with.
#pragma once

#include <cstdint>
#include <string_view>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

// The target aborts if a rule is broken.
inline bool survives_fuzzing(std::string_view input) {
  return LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(input.data()),
                                input.size()) == 0;
}
