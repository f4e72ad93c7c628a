// Converts a profile for other tools, in memory that does not grow with the number of events.
// Every function throws on failure, and then leaves whatever was at `path` as it was.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "rankscope/reader.hpp"

namespace rankscope::exporting {

// Called between batches with the share done so far. It may throw to cancel.
using Progress = std::function<void(double)>;

struct Request {
  Selection selection;  // the window and the ranks
  std::string path;     // "-" is standard output
  Progress progress = [](double) {};
};

void write_perfetto(const Reader& reader, const Request& request);

// The path is an anchor file, NAME.otf2, or a folder to hold traces.otf2.
void write_otf2(const Reader& reader, const Request& request);

void write_csv(const Reader& reader, const Request& request, std::string_view table);

// One line per sampled call path, with its CPU time in microseconds.
void write_folded(const Reader& reader, const Request& request);

}  // namespace rankscope::exporting
