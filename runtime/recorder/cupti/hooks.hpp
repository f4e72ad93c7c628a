// Notices when the application starts a profiler of its own, so that CUPTI can be left to it.
#pragma once

namespace rankscope::recorder::cupti {

bool another_profiler_came();
// Call once CUPTI is ours.
void watch_for_other_profilers();

}  // namespace rankscope::recorder::cupti
