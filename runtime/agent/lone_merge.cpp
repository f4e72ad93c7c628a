#include "runtime/agent/lone_merge.hpp"

#include <unistd.h>

#include <csignal>

#include "runtime/agent/agent.hpp"
#include "runtime/agent/writers.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {

bool wait_for_parts(const AgentConfig& config, const Beat& beat) {
  if (!config.has_peers()) return true;
  const step::Rendezvous rendezvous = config.rendezvous();
  const int nodes = config.launch.node_count;  // 0 under mpirun
  const bool is_step = config.launch.mode == "step";
  const std::int64_t timeout_ns = config.settings.peer_timeout_ns;
  const std::int64_t began_ns = wire::clock_ns();
  std::uintmax_t activity = 0;
  for (std::int64_t changed_ns = began_ns;; usleep(100'000)) {
    beat(-1);
    const step::Rendezvous::Listing listing = rendezvous.list();
    const int done =
        is_step ? static_cast<int>(listing.exit_messages.size()) + 1 : listing.saved_nodes;
    const std::int64_t now_ns = wire::clock_ns();
    const bool tasks_may_run =
        is_step && !rendezvous.has("ended") && now_ns - began_ns < 2 * timeout_ns;
    if (listing.activity != std::exchange(activity, listing.activity) || tasks_may_run)
      changed_ns = now_ns;
    if ((nodes > 0 && done >= nodes) || now_ns - changed_ns > timeout_ns / 2) {
      return nodes > 0 && listing.saved_nodes >= nodes;
    }
  }
}

LoneMerge merge_alone(const AgentConfig& config, const std::filesystem::path& parts,
                      const Beat& beat) {
  constexpr int kWritersFd = 3;
  const std::string scratch = config.spool_folder() / kScratchFolder;
  os::make_private_folder(scratch);
  std::vector<std::string> environment{"TMPDIR=" + scratch,
                                       std::string("HWLOC_COMPONENTS=") + step::kHwlocWithoutGpus};
  // The site's settings for Open MPI and UCX may be what made the parallel merge fail.
  for (const std::string& variable : os::words_of(environ)) {
    if (!variable.starts_with("OMPI_MCA_") && !variable.starts_with("UCX_"))
      environment.push_back(variable);
  }
  auto [channel, writers_end] = ipc::Channel::make_pair();
  const pid_t writer =
      os::spawn({{os::private_file("rankscope-writer"),                                    //
                  "--output", config.step.output,                                          //
                  "--shown-as", config.step.shown_output,                                  //
                  "--memory", std::to_string(config.settings.agent_memory_bytes / 4 * 3),  //
                  "--agent-fd", std::to_string(kWritersFd), "--", parts},
                 environment,
                 {{writers_end.fd(), kWritersFd}}});
  writers_end = {};

  LoneMerge merge;
  const std::int64_t deadline_ns = wire::clock_ns() + config.settings.merge_timeout_ns;
  for (int percent = 0; channel.is_open(); beat(percent)) {
    if (!merge.written && wire::clock_ns() > deadline_ns) {
      merge.failure = "one writer took longer than merge-timeout, " +
                      os::format_duration(config.settings.merge_timeout_ns);
      kill(writer, SIGKILL);
      break;
    }
    const ipc::Fields message = channel.receive(100).value_or(ipc::Received()).fields;
    if (const auto progress = message.as<ipc::MergeProgress>()) percent = progress->percent;
    if (const auto failed = message.as<ipc::MergeFailed>()) merge.failure = failed->cause;
    if (!merge.written) merge.written = message.as<ipc::MergeWritten>();
  }
  const int status = os::wait_for(writer);
  if (merge.failure.empty()) merge.failure = "the writer " + os::describe_status(status);
  return merge;
}

}  // namespace rankscope::agent
