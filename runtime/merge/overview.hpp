// What writer 0 works out first, from a little of each part: the nodes' order, the one clock, the
// step's start and end, and how it ended.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/merge/notes.hpp"
#include "runtime/merge/parts.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::merge {

// What a writer says of one of its shares.
struct Heading {
  std::string folder;
  bool leads = false;
  std::string failure;         // why the catalog cannot be read
  std::string node;            // the same for all shares of one part
  std::string catalog;         // encoded: only the run and the node's times; from the leader
  std::int64_t events = 0;     // in blocks that are there
  std::int64_t rows = 0;       // of all kinds that the agent wrote, and that were not meant to go
  std::int64_t latest_ns = 0;  // the end of the last event
};

void fields(auto& io, Heading& it) {
  io(it.folder, it.leads, it.failure, it.node, it.catalog, it.events, it.rows, it.latest_ns);
}

Heading read_heading(const Share& share);

struct Overview {
  struct Reader {
    int writer = 0;
    std::size_t share = 0;  // among that writer's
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
  std::int64_t cut_ns = 0;  // what ended earlier is left out
  std::string outcome;
  bool partial = false;
};

// `headings` are by writer, then share. Throws if they are not the readable parts of one run.
Overview make_overview(const std::vector<std::vector<Heading>>& headings, Notes& notes);

}  // namespace rankscope::merge
