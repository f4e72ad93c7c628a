#include "runtime/agent/writers.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "runtime/os/log.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::agent {
namespace {

constexpr std::int64_t kMiB = 1 << 20;
constexpr std::int64_t kMinWriterBytes = 96 * kMiB;

std::int64_t writers_memory(const AgentConfig& config) {
  return config.settings.agent_memory_bytes / 4 * 3;
}

}  // namespace

void set_library_defaults(const AgentConfig& config) {
  const std::initializer_list<std::pair<const char*, const char*>> defaults{
      {"PMIX_MCA_gds", "hash"},
      {"PMIX_MCA_psec", "native"},
      // Without these two, each Open MPI 4 writer silently becomes a world of one.
      {"OMPI_MCA_schizo", "^orte"},
      {"OMPI_MCA_ess", "pmi"},
      // Debian turns UCX off. Leaving out only a wrapper lets Open MPI take UCX, or else what it
      // has.
      {"OMPI_MCA_pml", "^v"},
      {"OMPI_MCA_pml_ucx_tls", "any"},
      {"OMPI_MCA_pml_ucx_devices", "any"},
      {"OMPI_MCA_mpi_yield_when_idle", "1"},
      // Slurm's address for a node may be a bridge's.
      {"UCX_TCP_BRIDGE_ENABLE", "y"},
      // Otherwise an address behind a firewall stops the agent for minutes.
      {"UCX_TCP_CONN_NB", "y"},
      {"UCX_HANDLE_ERRORS", "none"},
      {"UCX_WARN_UNUSED_ENV_VARS", "n"},
      {"HWLOC_COMPONENTS", step::kHwlocWithoutGpus},
      {"HDF5_USE_FILE_LOCKING", "FALSE"}};
  for (const auto& [name, value] : defaults) setenv(name, value, 0);
  if (config.has_peers()) return;
  setenv("UCX_TLS", "self,sm", 0);
  setenv("OMPI_MCA_btl", "self,vader", 0);
  setenv("OMPI_MCA_mtl", "^ofi,psm,psm2", 0);
}

int writer_count(const AgentConfig& config, int cpu_count, int rank_count,
                 std::int64_t spool_bytes) {
  constexpr std::int64_t kBytesPerWriter = 4 * kMiB;  // about a million events
  const std::int64_t least = !config.has_peers() && rank_count > 1 ? 2 : 1;
  const std::int64_t wanted = std::max(least, 1 + spool_bytes / kBytesPerWriter);
  const std::int64_t affordable = writers_memory(config) / kMinWriterBytes;
  return static_cast<int>(
      std::max<std::int64_t>(1, std::min({wanted, affordable, 0L + cpu_count})));
}

Writers::Writers(Loop& loop, const AgentConfig& config, const PmixHost& host, int count,
                 const std::filesystem::path& scratch, const std::vector<std::string>& network)
    : loop_(loop) {
  for (int index = 0; index < count; ++index) {
    std::vector<std::string> environment = host.admit(host.first_rank() + index);
    const std::vector<std::string> own = os::words_of(environ);
    environment.insert(environment.end(), own.begin(), own.end());
    environment.insert(environment.end(), network.begin(), network.end());
    environment.push_back("TMPDIR=" + scratch.string());
    start({os::private_file("rankscope-writer"),                        //
           "--output", config.step.output,                              //
           "--shown-as", config.step.shown_output,                      //
           "--memory", std::to_string(writers_memory(config) / count),  //
           "--expect-writers", std::to_string(host.world_size()),       //
           "--part", config.spool_folder(),                             //
           "--partition", std::to_string(index) + "/" + std::to_string(count)},
          environment);
  }
}

void Writers::start(std::vector<std::string> arguments,
                    const std::vector<std::string>& environment) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_errno("pipe");
  os::UniqueFd ours(ends[0]);
  const os::UniqueFd theirs(ends[1]);
  auto [channel, writers_end] = ipc::Channel::make_pair();
  arguments.insert(arguments.end(), {"--agent-fd", std::to_string(writers_end.fd())});
  const auto argv = os::c_strings(arguments);
  const auto envp = os::c_strings(environment);
  const pid_t pid = fork();
  if (pid < 0) os::throw_errno("fork");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(theirs.get(), STDOUT_FILENO);
    dup2(theirs.get(), STDERR_FILENO);
    fcntl(writers_end.fd(), F_SETFD, 0);
    execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  Writer& writer = running_.emplace_back(Writer{pid, std::move(channel), std::move(ours)});
  os::log("writer " + std::to_string(pid) + " has started");
  loop_.watch(writer.channel.fd(), [this, &writer] { read_messages(writer); });
  loop_.watch(writer.output.get(), [this, &writer] { read_output(writer); });
}

void Writers::read_messages(Writer& writer) {
  while (const auto message = writer.channel.receive(0)) {
    const ipc::Fields& fields = message->fields;
    if (const auto progress = fields.as<ipc::MergeProgress>()) percent_ = progress->percent;
    if (const auto failed = fields.as<ipc::MergeFailed>()) writer.cause = failed->cause;
    if (auto written = fields.as<ipc::MergeWritten>();
        written && (!written_ || written_->lines.empty()))
      written_ = std::move(written);
  }
  if (!writer.channel.is_open()) loop_.unwatch(writer.channel.fd());
}

// Only libraries print. Their first line is shown if the writer dies without giving a cause.
void Writers::read_output(Writer& writer) {
  std::array<char, 4096> buffer;
  if (const ssize_t count = read(writer.output.get(), buffer.data(), buffer.size()); count > 0) {
    os::log("a writer printed: " + std::string(buffer.data(), count));
    if (writer.printed.size() < buffer.size()) writer.printed.append(buffer.data(), count);
    return;
  }

  read_messages(writer);
  for (const std::string_view line : os::split(writer.printed, '\n')) {
    if (writer.cause.empty() && line.find_first_not_of("-* ") != line.npos) writer.cause = line;
  }
  if (const int status = os::wait_for(writer.pid); status != 0 && !failure_) {
    failure_ = "a writer on " + os::host_name() + " " + os::describe_status(status);
    if (!writer.cause.empty()) *failure_ += ": " + writer.cause;
  }
  loop_.unwatch(writer.channel.fd());
  loop_.unwatch(writer.output.get());
  running_.remove_if([&](const Writer& other) { return &other == &writer; });
}

std::vector<int> Writers::pids() const {
  std::vector<int> pids;
  for (const Writer& writer : running_) pids.push_back(writer.pid);
  return pids;
}

}  // namespace rankscope::agent
