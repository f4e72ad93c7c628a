#include "runtime/cli/live/inquiry.hpp"

#include <fmt/format.h>

#include <csignal>

#include "runtime/ipc/channel.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/step/node_folders.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::cli {
namespace {

namespace fs = std::filesystem;

// Longer than an agent takes to notice a query and to read symbols.
constexpr std::int64_t kPatienceNs = 5 * kSecondNs;

volatile std::sig_atomic_t interruption = 0;

ipc::Query named(ipc::Query query) {
  query.name = std::string(step::QueryFolder::kPrefix) + os::random_token(8);
  return query;
}

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  std::error_code vanished;
  for (const std::string& name : os::list_folder(folder))
    bytes += fs::file_size(folder / name, vanished);
  return bytes;
}

}  // namespace

void catch_interruptions() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, [](int number) { interruption = number; }) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  }
}

void pause_for(std::int64_t ns) {
  const timespec time{ns / kSecondNs, ns % kSecondNs};
  if (interruption == 0) nanosleep(&time, nullptr);
  if (interruption != 0) throw Interrupted{interruption};
}

Inquiry::OwnedFolder::OwnedFolder(const step::Rendezvous& rendezvous, const ipc::Query& query)
    : QueryFolder(rendezvous, query), has_made_rendezvous(!rendezvous.has("")) {
  rendezvous.make();
  os::make_own_folder(path());
  if (os::publish_file(path() / kQueryFile, ipc::Fields(query).encode())) return;
  const int cause = errno;
  os::remove_tree(path());
  throw std::system_error(cause, std::generic_category(), "cannot write in " + path().string());
}

Inquiry::OwnedFolder::~OwnedFolder() {
  os::remove_tree(path());
  if (has_made_rendezvous && rmdir(path().parent_path().c_str()) == 0)
    rmdir(path().parent_path().parent_path().c_str());
}

Inquiry::Inquiry(const Job& job, ipc::Query query)
    : folder_(step::Rendezvous(job.parts), named(std::move(query))) {
  hosts_[0] = job.host;
  wait_for_answers();
  if (answers_.empty()) explain_silence(job);
  if (std::ranges::none_of(answers_,
                           [](const auto& entry) { return entry.second.failure.empty(); }))
    throw std::runtime_error(absences());
}

void Inquiry::take(const ipc::Answer& answer) {
  constexpr int kMostNodes = 1 << 20;
  answers_[answer.node] = answer;
  for (int node = std::ssize(hosts_); node < std::min(answer.node_count, kMostNodes); ++node)
    hosts_[node];
  for (const ipc::Member& member : answer.members) hosts_[member.node] = member.host;
}

void Inquiry::wait_for_answers() {
  std::uintmax_t activity = 0;
  const std::int64_t start_ns = wire::clock_ns();
  for (std::int64_t changed_ns = start_ns, now_ns = start_ns;
       answers_.size() < hosts_.size() && now_ns - changed_ns < kPatienceNs;
       now_ns = wire::clock_ns()) {
    pause_for(std::clamp((now_ns - start_ns) / 20, kSecondNs / 50, kSecondNs / 4));
    const std::vector<std::string> names = os::list_folder(folder());
    if (names.empty()) return;  // The step has ended, and cleared its rendezvous.
    std::uintmax_t latest = names.size();
    for (const std::string& name : names) {
      const int node = os::to_integer<int>(name.substr(name.find('-') + 1)).value_or(-1);
      if (answers_.contains(node)) continue;
      if (folder() / name == folder_.part(node)) latest += bytes_in(folder_.part(node));
      if (folder() / name != folder_.answer(node)) continue;
      const std::string text = os::read_file(folder() / name).value_or("");
      if (const auto answer = ipc::Fields::decode(text).as<ipc::Answer>()) take(*answer);
    }
    if (latest != std::exchange(activity, latest)) changed_ns = wire::clock_ns();
  }
}

std::string Inquiry::absences() const {
  constexpr std::size_t kMostNamed = 16;
  std::vector<std::string> silent;
  std::string failure;
  for (const auto& [node, host] : hosts_) {
    const auto answer = answers_.find(node);
    if (answer != answers_.end() && answer->second.failure.empty()) continue;
    silent.push_back(host.empty() ? fmt::format("the step's node number {}", node) : host);
    if (answer != answers_.end())
      failure = fmt::format(" On {}: {}.", host, answer->second.failure);
  }
  if (silent.empty()) return "";
  if (const std::size_t count = silent.size(); count > kMostNamed) {
    silent.resize(kMostNamed);
    silent.push_back(fmt::format("{} more", count - kMostNamed));
  }
  return fmt::format("No answer came from {}.{}", os::joined(silent, ", "), failure);
}

std::vector<std::string> Inquiry::write(const fs::path& output) const {
  constexpr int kWritersFd = 3;
  std::vector<std::string> words{
      os::private_file("rankscope-writer"), "--output", output, "--agent-fd",
      std::to_string(kWritersFd),           "--"};
  for (const auto& [node, answer] : answers_) {
    if (answer.failure.empty()) words.push_back(folder_.part(node));
  }
  // Open MPI must not take it for a task of the step that this command was typed in.
  std::vector<std::string> environment = os::words_of(environ);
  std::erase_if(environment, [](const std::string& variable) {
    return variable.starts_with("SLURM_") || variable.starts_with("PMI") ||
           variable.starts_with("OMPI_");
  });
  environment.emplace_back(std::string("HWLOC_COMPONENTS=") + step::kHwlocWithoutGpus);
  auto [channel, writers_end] = ipc::Channel::make_pair();
  const pid_t writer = os::spawn({words, environment, {{writers_end.fd(), kWritersFd}}});
  writers_end = {};
  std::optional<ipc::MergeWritten> written;
  std::string failure;
  while (channel.is_open()) {
    if (interruption != 0) kill(writer, SIGTERM);
    const ipc::Fields message = channel.receive(100).value_or(ipc::Received()).fields;
    if (const auto failed = message.as<ipc::MergeFailed>()) failure = failed->cause;
    if (!written) written = message.as<ipc::MergeWritten>();
  }
  const int status = os::wait_for(writer);
  pause_for(0);
  if (written) return written->lines;
  if (!exists(folder())) throw std::runtime_error("the step has just ended");
  throw std::runtime_error(failure.empty() ? "the writer " + os::describe_status(status) : failure);
}

}  // namespace rankscope::cli
