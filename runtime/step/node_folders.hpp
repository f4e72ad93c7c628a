// What a step keeps on a node, and when it is removed.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/options/settings.hpp"

namespace rankscope::step {

// hwloc's components that would open every GPU of the node.
constexpr const char* kHwlocWithoutGpus = "-gl,-opencl,-cuda,-nvml,-rsmi,-levelzero";

// Root's folder of locks, one per running agent: HOST.JOB.PID. The epilog waits on them.
constexpr const char* kAgentLockFolder = "/run/rankscope";
std::string agent_lock_prefix(const std::string& job_id);

// Beside the locks: the cgroups that the epilog is to remove, one on each line.
std::filesystem::path cgroup_list(const std::string& job_id);

std::filesystem::path session_folder(const options::Settings& settings, const std::string& key);
std::filesystem::path spool_folder(const options::Settings& settings, const std::string& key);

// The spool folders of all nodes, as a shell pattern.
std::string spool_pattern(const options::Settings& settings, const std::string& key);

// Removes what this user's dead agents left on this node: chunks at once, spools after a week. A
// live agent holds a lock on both of its folders.
void remove_leftovers(const options::Settings& settings);

// Of every user and step, running or left over.
int count_spools(const options::Settings& settings);

}  // namespace rankscope::step
