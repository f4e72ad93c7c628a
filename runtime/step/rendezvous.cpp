#include "runtime/step/rendezvous.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kStatusBytes = 8192;

// srun keeps these blocked to its very end, so a user's Ctrl-C has to be fetched.
bool sleep_unless_interrupted(std::int64_t ns) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  const timespec delay{0, ns};
  return sigtimedwait(&signals, nullptr, &delay) != SIGINT;
}

std::vector<std::string> closing_lines(const Rendezvous& rendezvous, const Wait& wait,
                                       const ipc::NodeStatus& status) {
  constexpr std::size_t kMaxLines = 16;
  const Rendezvous::Listing listing = rendezvous.list();
  std::vector<std::string> lines = status.lines;
  if (!status.is_final) {
    lines = {status.beat == 0 ? "no agent reported from the first node: the plugin may be missing "
                                "or disabled there, or the output folder is not shared with it"
                              : "no profile was written: the first node's agent stopped answering"};
  }
  bool says_where = status.spool_stays;
  for (const std::string& name : listing.exit_messages) {
    const auto other = rendezvous.read(name).as<ipc::NodeStatus>().value_or(ipc::NodeStatus());
    says_where = says_where || other.spool_stays;
    for (const std::string& line : other.lines) {
      if (lines.size() < kMaxLines && std::ranges::find(lines, line) == lines.end()) {
        lines.push_back(line);
      }
    }
  }

  if (listing.saved_nodes < wait.node_count && status.beat != 0 && !says_where &&
      (listing.saved_nodes > 0 || !status.is_final)) {
    lines.push_back("a node that could not save its data keeps it for a week in " +
                    wait.spool_pattern + "; copy that into " + rendezvous.folder().string());
  }
  if (listing.saved_nodes > 0 || (status.beat != 0 && !status.is_final)) {
    if (!says_where) lines.push_back(rendezvous.merge_advice());
  } else {
    rendezvous.remove();
  }
  return lines;
}

}  // namespace

void Rendezvous::make() const {
  // Another run with the same output removes OUTPUT.parts when it finds it empty.
  for (int attempts_left = 3;; --attempts_left) {
    std::error_code error;
    fs::create_directories(folder_.parent_path(), error);
    try {
      if (error) throw std::system_error(error, "cannot make " + folder_.parent_path().string());
      return os::make_own_folder(folder_);
    } catch (const std::system_error&) {
      if (attempts_left == 0) throw;
    }
  }
}

bool Rendezvous::try_to_make() const {
  try {
    make();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Rendezvous::remove() const {
  os::remove_tree(folder_);
  rmdir(folder_.parent_path().c_str());
}

bool Rendezvous::write_status(const ipc::NodeStatus& status) const {
  ipc::NodeStatus fitted = status;
  while (ipc::Fields(fitted).encode().size() > kStatusBytes) fitted.lines.pop_back();
  std::string text = ipc::Fields(fitted).encode();
  text.resize(kStatusBytes, ' ');
  const auto open_status = [this] {
    return os::open_file(folder_ / "status", O_WRONLY | O_CREAT | O_NOFOLLOW);
  };
  os::UniqueFd file = open_status();
  if (!file && try_to_make()) file = open_status();
  return file && os::write_all(file.get(), text) && close(file.release()) == 0;
}

bool Rendezvous::post(const std::string& name, const ipc::Fields& fields) const {
  return try_to_make() && os::publish_file(folder_ / name, fields.encode());
}

bool Rendezvous::has(const std::string& name) const {
  // Opening each folder first makes NFS forget that a name was missing.
  for (const fs::path& folder :
       {folder_.parent_path().parent_path(), folder_.parent_path(), folder_}) {
    os::open_file(folder, O_RDONLY | O_DIRECTORY);
  }
  return access((folder_ / name).c_str(), F_OK) == 0;
}

std::vector<std::string> Rendezvous::names() const {
  const std::vector<std::string> found = os::list_folder(folder_);
  return found.empty() && has("") ? os::list_folder(folder_) : found;
}

ipc::Fields Rendezvous::read(const std::string& name) const {
  return has(name) ? ipc::Fields::decode(os::read_file(folder_ / name).value_or(""))
                   : ipc::Fields();
}

Rendezvous::Listing Rendezvous::list() const {
  Listing listing;
  for (const std::string& name : os::list_folder(folder_)) {
    ++listing.activity;
    if (name.starts_with("exit-")) listing.exit_messages.push_back(name);
    if (name.starts_with("node-")) ++listing.saved_nodes;
    if (!name.starts_with(".node-")) continue;
    for (const std::string& file : os::list_folder(folder_ / name)) {
      std::error_code vanished;
      listing.activity += fs::file_size(folder_ / name / file, vanished);
    }
  }
  std::ranges::sort(listing.exit_messages);
  return listing;
}

bool Rendezvous::has_saved_parts() const { return list().saved_nodes > 0; }

std::string Rendezvous::merge_advice() const {
  return "to write the profile from the saved data, run: rankscope merge " +
         os::shell_quoted(folder_.string());
}

fs::file_time_type written_at(const fs::path& file) {
  std::error_code missing;
  return fs::last_write_time(file, missing);
}

std::vector<std::string> wait_for_outcome(const Rendezvous& rendezvous, const Wait& wait) {
  const std::int64_t start_ns = wire::clock_ns();
  const bool was_there = rendezvous.has("status");
  // The first node clears the rendezvous if srun is a long time coming, or stands still.
  const auto has_new_output = [&] { return written_at(wait.output) > wait.earlier_output; };
  if (was_there || !has_new_output()) rendezvous.post("ended");

  os::ProgressLine progress("writing the profile", true);
  ipc::NodeStatus status{.beat = was_there ? 0 : 1};
  std::uintmax_t activity = 0;
  for (std::int64_t changed_ns = start_ns;;) {
    const auto posted = rendezvous.read("status").as<ipc::NodeStatus>();
    status = posted.value_or(status);
    if (status.is_final && !status.parts_are_kept) {
      rendezvous.remove();
      return status.lines;
    }
    if (status.is_final && status.says_what_to_do) return status.lines;
    if (!posted && !rendezvous.has("status") && has_new_output()) {
      rendezvous.remove();
      return {"wrote " + wait.shown_output + "; `rankscope report` shows any warnings"};
    }

    const std::int64_t now_ns = wire::clock_ns();
    const Rendezvous::Listing listing = rendezvous.list();
    const std::uintmax_t latest = listing.activity + status.beat;
    if (latest != std::exchange(activity, latest)) changed_ns = now_ns;

    std::int64_t timeout_ns = wait.timeout_ns;
    if (status.is_final) timeout_ns /= 3;
    if (status.beat == 0 && !rendezvous.has("waiting"))
      timeout_ns = std::min(timeout_ns, 3 * kSecondNs);
    const bool others_have_spoken = std::ssize(listing.exit_messages) >= wait.node_count - 1;
    const bool first_is_over = status.is_final || (status.beat == 0 && wait.node_count > 1);
    if ((others_have_spoken && first_is_over) || now_ns - changed_ns > timeout_ns) break;

    progress.show(status.percent);
    if (!sleep_unless_interrupted(
            std::clamp((now_ns - start_ns) / 50, kSecondNs / 200, kSecondNs / 4))) {
      return {"no longer waiting; the agents go on writing " + wait.shown_output};
    }
  }
  return closing_lines(rendezvous, wait, status);
}

}  // namespace rankscope::step
