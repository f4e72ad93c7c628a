// Gives samples their tracks and phases, and joins those of a thread that stays blocked.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "runtime/drain/process.hpp"

namespace rankscope::sampling {

class SampleWriter {
 public:
  // `owner` is the process itself if it was announced, else its nearest such ancestor.
  void add(drain::Process& owner, int pid, int thread_id, const spool::Sample& sample);
  // Writes the samples up to that time, which the drain has reached.
  void write_until(std::int64_t time_ns);
  void finish();

 private:
  struct Entry {
    drain::Process* owner;
    const drain::Track* track;
    spool::Sample sample;
  };
  struct Run {
    Entry entry;
    std::int64_t since_ns;  // when its thread was first seen there
  };

  const drain::Track& track_of(drain::Process& owner, int pid, int thread_id);
  void write(Entry entry);

  std::vector<Entry> waiting_;
  std::map<int, Run> runs_;               // by track
  std::set<std::pair<int, int>> tracks_;  // process row and thread id
};

}  // namespace rankscope::sampling
