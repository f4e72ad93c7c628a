// The thread that empties CUPTI's buffers: a few times a second, since a killed process runs no
// exit handler, and once more at exit.
#pragma once

namespace rankscope::recorder::cupti {

void start_flusher();

// For when CUPTI has shut itself down.
void abandon_flusher();

}  // namespace rankscope::recorder::cupti
