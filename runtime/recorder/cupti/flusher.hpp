// The thread that empties CUPTI's buffers: a few times a second, since a killed process runs no
// exit handler, and once more at exit.
#pragma once

namespace rankscope::recorder::cupti {

void start_flusher();

enum class Farewell : unsigned char { kExit, kAbort, kAnotherProfiler };
// Empties the buffers for the last time, and waits for that, but not for ever. Safe in a signal
// handler, and does nothing where CUPTI is not ours.
void end_flusher(Farewell why);

// For when CUPTI has shut itself down.
void abandon_flusher();

}  // namespace rankscope::recorder::cupti
