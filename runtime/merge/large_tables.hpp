// The tables that grow with the run: read from the spools, sorted across writers, written together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "hdf5io/write/batch.hpp"
#include "runtime/merge/console.hpp"
#include "runtime/merge/parts.hpp"
#include "runtime/merge/translation.hpp"
#include "runtime/merge/writer_group.hpp"

namespace rankscope::merge {

struct MappedPartition {
  Partition partition;
  Mapping mapping;
};

// Every path is absolute, since writing changes the working folder.
struct Workload {
  std::filesystem::path path;  // exists, and is empty
  std::vector<std::filesystem::path> scratch_folders;
  std::int64_t memory = 0;
  std::int64_t node_count = 0, events = 0;
  std::vector<MappedPartition> partitions;  // this writer's
  std::vector<CommMemberRow> members;
};

// All of it is whole on writer 0.
struct Written {
  int writers = 0;
  std::int64_t events = 0, events_in_gap = 0, unmatched_sends = 0, unmatched_receives = 0;
  std::vector<std::int64_t> rows_understood;  // by node: those kept, and those cut on purpose
  std::vector<TimelineIndexRow> index;
};

// There is only one where the file system or the file's name does not allow more.
int most_hdf5_writers(const WriterGroup& group, std::int64_t events);

// Collective.
Written write_large_tables(WriterGroup& group, Console& console, const Workload& work);

}  // namespace rankscope::merge
