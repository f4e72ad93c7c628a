// Where ranks really ran, as against where they were put.
#pragma once

#include <memory>

#include "runtime/drain/observer.hpp"
#include "runtime/placement/topology.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

// Gives every thread a track, with its affinity: often in a process's first seconds, when runtimes
// bind their threads, and rarely later.
std::unique_ptr<drain::Observer> make_affinity_observer();

// Fills in the CPUs of ranks that an inner launcher bound, and adds the placement notes.
void add_placement_evidence(const placement::Topology& topology, spool::Catalog& catalog);

}  // namespace rankscope::agent
