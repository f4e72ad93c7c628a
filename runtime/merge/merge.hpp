#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/merge/console.hpp"
#include "runtime/merge/parts.hpp"
#include "runtime/merge/writer_group.hpp"

namespace rankscope::merge {

struct Request {
  std::string output;    // empty for where the run meant it to go
  std::string shown_as;  // its name in messages
  std::int64_t memory = 192 << 20;
  int expected_writers = 0;
  std::optional<Partition> partition;  // of a part that only this node's writers see
  std::vector<std::string> places;     // or where all of them see all parts
  bool parts_are_temporary = false;
  int agent_fd = -1;  // a channel to the agent that started it
};

Request parse_request(int count, char** words);  // Throws.

// Collective. Returns with the profile in place, or ends the process as WriterGroup::agree() does.
// `on_temporary` hears the name of the unfinished file before that exists.
void merge(WriterGroup& group, Console& console, const Request& request,
           const std::function<void(const std::string&)>& on_temporary);

}  // namespace rankscope::merge
