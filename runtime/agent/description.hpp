// What the catalog says of the run and the node.
#pragma once

#include "runtime/agent/agent_config.hpp"
#include "runtime/drain/ranks.hpp"
#include "runtime/placement/topology.hpp"
#include "runtime/spool/catalog.hpp"

namespace rankscope::agent {

spool::Run describe_run(const AgentConfig& config);
spool::Node describe_node(const AgentConfig& config, const placement::Topology& topology);

// For a launcher inside the task that started ranks on nodes with no agent.
void note_ranks_elsewhere(const AgentConfig& config, const drain::Ranks& ranks,
                          spool::Catalog& catalog);

}  // namespace rankscope::agent
