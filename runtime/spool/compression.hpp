// Checksummed zstd frames.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rankscope::spool {

enum class Content { kRepetitive, kNoise };

void append_frame(std::string& packed, std::string_view bytes, Content content);

// Takes the first frame off `packed`. Throws Damaged, also if it holds more than `limit` bytes.
std::string take_frame(std::string_view& packed, std::size_t limit, std::size_t padding = 0);

}  // namespace rankscope::spool
