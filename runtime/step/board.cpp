#include "runtime/step/board.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"
#include "runtime/step/task_setup.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::step {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kStatusBytes = 8192;
constexpr std::int64_t kSecondNs = 1'000'000'000;

// srun keeps these blocked to its very end, so a user's Ctrl-C has to be fetched.
bool nap_unless_interrupted(std::int64_t ns) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  const timespec nap{0, ns};
  return sigtimedwait(&signals, nullptr, &nap) != SIGINT;
}

// What is on the board, and a number that changes while spools are being copied to it.
struct Listing {
  std::vector<std::string> last_words;
  int saved_nodes = 0;
  std::uintmax_t activity = 0;
};

Listing look_at(const Board& board) {
  Listing listing;
  for (const std::string& name : os::list_folder(board.folder())) {
    ++listing.activity;
    if (name.starts_with("said-")) listing.last_words.push_back(name);
    if (name.starts_with("node-")) ++listing.saved_nodes;
    if (!name.starts_with(".node-")) continue;
    for (const std::string& file : os::list_folder(board.folder() / name)) {
      std::error_code vanished;
      listing.activity += fs::file_size(board.folder() / name / file, vanished);
    }
  }
  std::ranges::sort(listing.last_words);
  return listing;
}

std::vector<std::string> closing_lines(const Board& board, const Wait& wait, const Status& status) {
  constexpr std::size_t kMostLines = 16;
  const Listing listing = look_at(board);
  std::vector<std::string> lines = status.lines;
  if (!status.is_final) {
    lines = {status.beat == 0 ? "no agent reported from the first node: the plugin may be missing "
                                "or disabled there, or the output folder is not shared with it"
                              : "no profile was written: the first node's agent stopped answering"};
  }
  for (const std::string& name : listing.last_words) {
    for (const std::string& line : board.read(name).value_or(Fields()).all("line")) {
      if (lines.size() < kMostLines && std::ranges::find(lines, line) == lines.end()) {
        lines.push_back(line);
      }
    }
  }
  const bool says_where = std::ranges::any_of(
      lines, [&](const auto& line) { return line.find(wait.spool_pattern) != std::string::npos; });
  if (listing.saved_nodes < wait.node_count && status.beat != 0 && !says_where &&
      (listing.saved_nodes > 0 || !status.is_final)) {
    lines.push_back("a node that could not save its data keeps it for a week in " +
                    wait.spool_pattern + "; copy that into " + board.folder().string());
  }
  if (listing.saved_nodes > 0 || (status.beat != 0 && !status.is_final)) {
    lines.push_back(board.merge_advice());
  } else {
    board.remove();
  }
  return lines;
}

}  // namespace

void Board::make() const {
  // Another run with the same output removes OUTPUT.parts when it finds it empty.
  for (int attempts_left = 3;; --attempts_left) {
    std::error_code error;
    fs::create_directories(folder_.parent_path(), error);
    try {
      if (error) throw std::system_error(error, "cannot make " + folder_.parent_path().string());
      return os::make_private_folder(folder_);
    } catch (const std::system_error&) {
      if (attempts_left == 0) throw;
    }
  }
}

bool Board::try_to_make() const {
  try {
    make();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Board::remove() const {
  os::remove_tree(folder_);
  rmdir(folder_.parent_path().c_str());
}

bool Board::write_status(const Status& status) const {
  Status fitted = status;
  while (to_fields(fitted).encode().size() > kStatusBytes) fitted.lines.pop_back();
  std::string text = to_fields(fitted).encode();
  text.resize(kStatusBytes, ' ');
  const auto open_status = [this] {
    return os::open_file(folder_ / "status", O_WRONLY | O_CREAT | O_NOFOLLOW);
  };
  os::UniqueFd file = open_status();
  if (!file && try_to_make()) file = open_status();
  return file && os::write_all(file.get(), text) && close(file.release()) == 0;
}

bool Board::post(const std::string& name, const Fields& fields) const {
  return try_to_make() && os::publish_file(folder_ / name, fields.encode());
}

bool Board::has(const std::string& name) const {
  // Opening each folder first makes NFS forget that a name was missing.
  for (const fs::path& folder :
       {folder_.parent_path().parent_path(), folder_.parent_path(), folder_}) {
    os::open_file(folder, O_RDONLY | O_DIRECTORY);
  }
  return access((folder_ / name).c_str(), F_OK) == 0;
}

std::optional<Fields> Board::read(const std::string& name) const {
  return has(name) ? Fields::decode(os::read_file(folder_ / name).value_or("")) : std::nullopt;
}

bool Board::has_saved_parts() const { return look_at(*this).saved_nodes > 0; }

std::string Board::merge_advice() const {
  return "to write the profile from the saved data, run: rankscope merge " +
         os::shell_quoted(folder_.string());
}

ProgressLine::~ProgressLine() {
  if (is_on_screen_) os::write_all(STDERR_FILENO, "\r\033[K");
}

void ProgressLine::show(int percent) {
  if (percent < 0) return;
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const std::int64_t now_ns = wire::clock_ns();
  const std::int64_t pause_ns = on_terminal ? kSecondNs : 30 * kSecondNs;
  if (due_ns_ == 0) due_ns_ = now_ns + pause_ns;
  if (now_ns < due_ns_) return;
  due_ns_ = now_ns + pause_ns;
  const std::string text = "writing the profile: " + std::to_string(percent) + "%";
  is_on_screen_ = on_terminal;
  os::write_all(STDERR_FILENO, on_terminal ? "\rrankscope: " + text : "rankscope: " + text + "\n");
}

fs::file_time_type written_at(const fs::path& file) {
  std::error_code missing;
  return fs::last_write_time(file, missing);
}

std::vector<std::string> wait_for_outcome(const Board& board, const Wait& wait) {
  const std::int64_t start_ns = wire::clock_ns();
  const bool was_there = board.has("status");
  // The first node clears the board if srun is a long time coming.
  if (!was_there && written_at(wait.output) > wait.earlier_output)
    return {"wrote " + wait.shown_output + "; `rankscope report` shows any warnings"};
  board.post("ended");

  ProgressLine progress;
  Status status{.beat = was_there ? 0 : 1};
  std::uintmax_t activity = 0;
  for (std::int64_t changed_ns = start_ns;;) {
    if (const auto fields = board.read("status")) status = from_fields<Status>(*fields);
    if (status.is_final && !status.parts_are_kept) {
      board.remove();
      return status.lines;
    }
    const std::int64_t now_ns = wire::clock_ns();
    const Listing listing = look_at(board);
    const std::uintmax_t latest = listing.activity + status.beat;
    if (latest != std::exchange(activity, latest)) changed_ns = now_ns;

    std::int64_t patience_ns = wait.patience_ns;
    if (status.is_final) patience_ns /= 3;
    if (status.beat == 0 && !board.has("waiting"))
      patience_ns = std::min(patience_ns, 3 * kSecondNs);
    const bool others_have_spoken = std::ssize(listing.last_words) >= wait.node_count - 1;
    const bool first_is_over = status.is_final || (status.beat == 0 && wait.node_count > 1);
    if ((others_have_spoken && first_is_over) || now_ns - changed_ns > patience_ns) break;

    progress.show(status.percent);
    if (!nap_unless_interrupted(
            std::clamp((now_ns - start_ns) / 50, kSecondNs / 200, kSecondNs / 4))) {
      return {"no longer waiting; the agents go on writing " + wait.shown_output};
    }
  }
  return closing_lines(board, wait, status);
}

}  // namespace rankscope::step
