// Converts a profile for other tools, in memory that does not grow with the number of events.
// Every function throws on failure, and then leaves whatever was at `path` as it was.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/export/labels.hpp"

namespace rankscope::exporting {

struct PathSlice {
  Interval time;
  std::int32_t rank = kNone;
  std::string label, phase;
};

struct Request {
  Selection selection;  // the window and the ranks
  std::string path;     // "-" is standard output
  Progress progress = [](double) {};
};

void write_perfetto(const Profile& profile, const Request& request,
                    const std::vector<PathSlice>& critical_path);

// The path is an anchor file, NAME.otf2, or a folder to hold traces.otf2.
void write_otf2(const Profile& profile, const Request& request);

void write_csv(const Profile& profile, const Request& request, std::string_view table);

// One line per sampled call path, with its time in microseconds: on a CPU, or also off one.
void write_folded(const Profile& profile, const Request& request, bool with_waits);

}  // namespace rankscope::exporting
