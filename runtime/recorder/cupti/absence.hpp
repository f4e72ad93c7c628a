// Saying why a process has no GPU data.
#pragma once

#include <string_view>

#include "runtime/wire/layout.hpp"

namespace rankscope::recorder::cupti {

// Call when CUDA loads the recorder. True the first time, if the user asked for CUDA. If CUDA never
// does, a process that could have used it leaves a note as it exits.
bool claim_injection();

bool is_under_nsight();
void note_in_use();

// The path of a loaded library whose file name starts so, or nullptr.
const char* loaded_library(std::string_view prefix);

[[gnu::format(printf, 2, 3)]] void note_formatted(NoteCode code, const char* format, ...);

}  // namespace rankscope::recorder::cupti
