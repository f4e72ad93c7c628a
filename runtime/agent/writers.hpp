#pragma once

#include <sys/types.h>

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/pmix_host.hpp"
#include "runtime/ipc/channel.hpp"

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
          const std::filesystem::path& scratch, const std::vector<std::string>& network);

  [[nodiscard]] bool have_ended() const { return running_.empty(); }
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  [[nodiscard]] std::vector<int> pids() const;

  // Only the first writer of all gives progress, and lines for the user.
  [[nodiscard]] int percent() const { return percent_; }
  [[nodiscard]] const std::optional<ipc::MergeWritten>& written() const { return written_; }

 private:
  struct Writer {
    pid_t pid;
    ipc::Channel channel;
    os::UniqueFd output;
    std::string printed, cause;
  };

  void start(std::vector<std::string> arguments, const std::vector<std::string>& environment);
  void read_messages(Writer& writer);
  void read_output(Writer& writer);

  Loop& loop_;
  std::list<Writer> running_;
  std::optional<std::string> failure_;
  int percent_ = 0;
  std::optional<ipc::MergeWritten> written_;
};

}  // namespace rankscope::agent
