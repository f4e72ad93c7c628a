// Which kinds of record CUPTI makes. With `capture`, the costly ones are on only around its
// windows.
#pragma once

namespace rankscope::recorder::cupti {

void start_kinds();
// The process has just done what may open a window.
void open_window();
// Call once per flush period. It follows the agent, which alone knows the windows.
void follow_window();
// Leaves CUPTI as another profiler expects to find it.
void end_kinds();

}  // namespace rankscope::recorder::cupti
