// What the catalog says of the run and the node.
#pragma once

#include "runtime/agent/assignment.hpp"
#include "runtime/drain/ranks.hpp"
#include "runtime/placement/topology.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

spool::Run describe_run(const Assignment& assignment);
spool::Node describe_node(const Assignment& assignment, const placement::Topology& topology);

// For a launcher inside the task that started ranks on nodes with no agent.
void note_ranks_elsewhere(const Assignment& assignment, const drain::Ranks& ranks,
                          spool::Catalog& catalog);

}  // namespace rankscope::agent
