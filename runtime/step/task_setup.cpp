#include "runtime/step/task_setup.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/os/console.hpp"
#include "runtime/os/paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::step {
namespace {

constexpr int kTimeoutMs = 20'000;

std::string own_mask() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof(mask), &mask);
  return mask_bytes(mask);
}

// Preferred, not bound: a full node spills over instead of calling the OOM killer.
int prefer_memory(int numa) {
  constexpr std::size_t kBits = 8 * sizeof(unsigned long);
  std::vector<unsigned long> nodes(numa / kBits + 1);
  nodes[numa / kBits] = 1UL << (numa % kBits);
  const long result =
      syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), nodes.size() * kBits + 1);
  return result == 0 ? 0 : errno;
}

ipc::TaskBound bind_self(const ipc::TaskReply& reply) {
  ipc::TaskBound bound;
  const cpu_set_t mask = mask_from_bytes(reply.cpu_mask);
  if (!reply.cpu_mask.empty() && sched_setaffinity(0, sizeof(mask), &mask) != 0) {
    bound.cpu_error = errno;
  } else if (reply.preferred_numa >= 0) {
    bound.memory_error = prefer_memory(reply.preferred_numa);
  }
  bound.cpu_mask = own_mask();
  return bound;
}

void append(const TaskEnvironment& environment, const std::string& name, std::string_view item) {
  const std::string old = environment.get(name).value_or("");
  environment.set(name, (old.empty() ? "" : old + ":") + std::string(item));
}

// The user may have joined their own items to ours with any of the `separators`.
void remove_items(const TaskEnvironment& environment, const std::string& name,
                  std::string_view ending, std::string_view separators = ": ") {
  const std::string old = environment.get(name).value_or("");
  if (old.find(ending) == std::string::npos) return;
  std::string kept;
  for (std::size_t start = 0, end = 0; end < old.size(); start = end + 1) {
    end = std::min(old.find_first_of(separators, start), old.size());
    const std::string item = old.substr(start, end - start);
    if (!item.ends_with(ending)) kept += (kept.empty() ? "" : old.substr(start - 1, 1)) + item;
  }
  environment.set(name, kept.empty() ? std::nullopt : std::optional(kept));
}

bool is_at(const os::UniqueFd& folder, const std::filesystem::path& path) {
  struct stat held {};
  struct stat found {};
  return fstat(folder.get(), &held) == 0 && stat(path.c_str(), &found) == 0 &&
         held.st_dev == found.st_dev && held.st_ino == found.st_ino;
}

// A path that leads there from inside a container, for as long as the task lives. It names the task
// and not "self", since a launcher closes its children's descriptors.
std::string path_through_task(const os::UniqueFd& folder) {
  constexpr int kAboveWhatScriptsUse = 256;
  const int kept = fcntl(folder.get(), F_DUPFD, kAboveWhatScriptsUse);
  if (kept < 0) os::throw_errno("cannot keep a folder open for the container");
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(kept);
}

void load_recorder(const TaskEnvironment& environment, const Recorder& files,
                   std::uint32_t sources) {
  // Slurm's own OCI runtime would pass the variable on, and the loader there would complain.
  if (environment.get("SLURM_CONTAINER")) return;
  const std::filesystem::path path = os::private_file(wire::kRecorderFile);
  if (files.enters_container || !is_at(files.folder, path.parent_path())) {
    // runtime/recorder/exec/containers.cpp says why, and does the rest.
    return append(environment, "LD_AUDIT",
                  path_through_task(files.folder) + "/" + wire::kRecorderFile);
  }
  const std::string recorder = path;
  if (recorder.find_first_of(" :") != std::string::npos) {
    os::print_message("cannot record: LD_PRELOAD cannot hold the space or colon in " + recorder);
    return;
  }
  append(environment, "LD_PRELOAD", recorder);
  append(environment, "ASAN_OPTIONS", wire::kAsanOption);
  for (const auto& [variable, source] : wire::kInjections) {
    if ((sources & source) != 0 && environment.get(variable).value_or("").empty()) {
      environment.set(variable, recorder);
    }
  }
}

}  // namespace

Recorder Recorder::open(const options::Settings& settings) {
  return {os::open_file(os::private_file(""), O_PATH | O_DIRECTORY), settings.chunk_dir};
}

std::string mask_bytes(const cpu_set_t& mask) {
  return {reinterpret_cast<const char*>(&mask), sizeof(mask)};
}

cpu_set_t mask_from_bytes(const std::string& bytes) {
  cpu_set_t mask{};
  std::memcpy(&mask, bytes.data(), std::min(bytes.size(), sizeof(mask)));
  return mask;
}

bool join_step(const ipc::Channel& agent, int task, const Recorder& recorder,
               const TaskEnvironment& environment) {
  const auto visible_gpus = environment.get("CUDA_VISIBLE_DEVICES");
  ipc::TaskRequest request{.task = task,
                           .pid = getpid(),
                           .cpu_mask = own_mask(),
                           .has_visible_gpus = visible_gpus.has_value(),
                           .visible_gpus = visible_gpus.value_or(""),
                           .step_gpus = environment.get("SLURM_STEP_GPUS").value_or(""),
                           .node_name = environment.get("SLURMD_NODENAME").value_or("")};
  if (!environment.get("SLURM_STEP_ID"))
    request.job_gpus = environment.get("SLURM_JOB_GPUS").value_or("");
  for (const auto& [variable, source] : wire::kInjections) {
    if (!environment.get(variable).value_or("").empty())
      request.taken_injections.emplace_back(variable);
  }
  auto [ours, theirs] = ipc::Channel::make_pair();
  const os::UniqueFd chunk_dir = os::open_file(recorder.chunk_dir, O_PATH | O_DIRECTORY);
  if (!agent.send(ipc::TaskChunkDir(), chunk_dir.get(), kTimeoutMs) ||
      !agent.send(request, theirs.fd(), kTimeoutMs))
    return false;
  theirs = {};
  const auto answer = ours.receive(kTimeoutMs);
  const auto reply = answer ? answer->fields.as<ipc::TaskReply>() : std::nullopt;
  if (!reply) return false;

  ours.send(bind_self(*reply));
  for (const std::string& notice : reply->notices) os::print_message(notice);
  for (const std::string& assignment : reply->variables) {
    const auto [name, value] = os::split_assignment(assignment);
    environment.set(name, value);
  }
  const bool sees_session =
      !recorder.enters_container && is_at(answer->descriptor, reply->session_folder);
  environment.set(
      wire::kSessionVariable,
      os::joined({std::to_string(task), std::to_string(reply->sources),
                  sees_session ? reply->session_folder : path_through_task(answer->descriptor)},
                 ","));
  load_recorder(environment, recorder, reply->sources);
  return true;
}

void leave_enclosing_step(const TaskEnvironment& environment) {
  if (!environment.get(wire::kSessionVariable)) return;
  environment.set(wire::kSessionVariable, std::nullopt);
  environment.set("RANKSCOPE_NEAREST_GPU", std::nullopt);
  for (const char* list : {"LD_PRELOAD", "LD_AUDIT"})
    remove_items(environment, list, wire::kRecorderFile);
  remove_items(environment, "ASAN_OPTIONS", wire::kAsanOption, ": ,");
  for (const auto& [variable, source] : wire::kInjections)
    remove_items(environment, variable, wire::kRecorderFile);
}

}  // namespace rankscope::step
