// What a process can tell of itself.
#pragma once

#include "runtime/wire/layout.hpp"

namespace rankscope::recorder {

// Takes the digits off the front of `text`. Gives -1 if there are none, or too many.
int take_number(const char*& text);

int launcher_rank();
int worker_rank();

void describe_start(wire::ProcessPage& page);
void describe_exit(wire::ProcessPage& page);

}  // namespace rankscope::recorder
