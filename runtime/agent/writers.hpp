#pragma once

#include <sys/types.h>

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/pmix_host.hpp"

namespace rankscope::agent {

// Sets what PMIx, UCX and Open MPI need, unless the site has. Call it before any thread starts.
void set_library_defaults(const AgentConfig& config);

// How many writers a node of this size starts.
int writer_count(const AgentConfig& config, int cpu_count, int rank_count,
                 std::int64_t spool_bytes);

// This node's writer processes. They die with the agent.
class Writers {
 public:
  Writers(Loop& loop, const AgentConfig& config, const PmixHost& host, int count,
          const std::filesystem::path& scratch);

  [[nodiscard]] bool have_ended() const { return running_.empty(); }
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  [[nodiscard]] std::vector<std::string> pids() const;

  // From the first writer of all: its progress, and its lines once the file is in place.
  [[nodiscard]] int percent() const { return percent_; }
  [[nodiscard]] const std::vector<std::string>& lines() const { return lines_; }

 private:
  struct Writer {
    pid_t pid;
    os::UniqueFd output;
    std::string unread, complaint;
  };

  void start(const std::vector<std::string>& arguments,
             const std::vector<std::string>& environment);
  void read_from(Writer& writer);

  Loop& loop_;
  std::list<Writer> running_;
  std::optional<std::string> failure_;
  int percent_ = 0;
  std::vector<std::string> lines_;
};

}  // namespace rankscope::agent
