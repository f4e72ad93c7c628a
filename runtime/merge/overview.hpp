// What writer 0 works out first, from a little of each part: the nodes' order, the one clock, the
// step's start and end, and how it ended.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/merge/clock.hpp"
#include "runtime/merge/notes.hpp"
#include "runtime/merge/parts.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::merge {

// What a writer says of one of its partitions.
struct PartHeader {
  std::string folder;
  bool leads = false;
  std::string failure;         // why the catalog cannot be read
  std::string node;            // the same for all partitions of one part
  std::string catalog;         // encoded: only the run and the node's times; from the leader
  std::int64_t events = 0;     // in blocks that are there
  std::int64_t rows = 0;       // of all kinds that the agent wrote, and that were not meant to go
  std::int64_t latest_ns = 0;  // the end of the last event
};

void fields(auto& io, PartHeader& it) {
  io(it.folder, it.leads, it.failure, it.node, it.catalog, it.events, it.rows, it.latest_ns);
}

PartHeader read_header(const Partition& partition);

struct Overview {
  struct Reader {
    int writer = 0;
    std::size_t partition = 0;  // among that writer's
  };
  struct Part {
    std::string folder;
    spool::Node node;  // its bursts are the trusted ones, and there is at least one
    std::int64_t rows = 0;
    std::vector<Reader> readers;  // the leader first
  };

  spool::Run run;
  std::vector<Part> parts;  // by row of /nodes
  std::int64_t events = 0;
  std::int64_t zero_ns = 0;  // on the first node's clock
  std::int64_t epoch_unix_ns = 0, wall_ns = 0;
  Cut cut;
  std::string outcome;
  bool partial = false;
};

// `headers` are by writer, then partition. Throws if they are not the readable parts of one run.
Overview make_overview(const std::vector<std::vector<PartHeader>>& headers, Notes& notes);

}  // namespace rankscope::merge
