#include "runtime/drain/session.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <limits>

#include "runtime/os/format.hpp"
#include "runtime/os/log.hpp"
#include "runtime/os/process.hpp"
#include "runtime/os/secrets.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::drain {
namespace {

constexpr int kMaxRanks = 1 << 24;

bool is_unlocked(const os::UniqueFd& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

std::string command_of(const wire::ProcessPage& page) {
  std::string text(page.command, std::min<std::size_t>(page.command_bytes, sizeof(page.command)));
  text.erase(text.find_last_not_of('\0') + 1);
  const auto arguments = os::split(text, '\0');
  return os::masked_command({arguments.begin(), arguments.end()});
}

int rank_or_none(int rank) { return rank >= 0 && rank < kMaxRanks ? rank : kNone; }

void log_process(Process& process, std::string_view what) {
  if (!os::is_logging()) return;
  const int rank = process.row().rank;
  os::log("process " + std::to_string(process.row().pid) +
          (rank >= 0 ? " of rank " + std::to_string(rank) : "") + " " + std::string(what));
}

}  // namespace

Session::Session(const SessionFolder& folder, Recording& recording,
                 const options::Settings& settings)
    : folder_(folder),
      recording_(recording),
      settings_(settings),
      ranks_(recording, clock_, settings) {
  if (struct stat link{}; stat("/proc/self/ns/pid", &link) == 0) own_pid_namespace_ = link.st_ino;
  folder.control().agent_pid_namespace = own_pid_namespace_;
  if ((settings.sources & wire::kStacks) != 0 &&
      os::read_file("/proc/sys/kernel/yama/ptrace_scope") == "1\n")
    folder.control().agent_pid = getpid();
  recording.set_comm_kernels(settings.comm_kernels);
  set_cpus({});
  read_clocks();
}

void Session::add_observer(std::unique_ptr<Observer> observer) {
  observers_.push_back(std::move(observer));
}

std::uint64_t Session::read_clocks() {
  // The tightest of a few readings, since the thread can be interrupted between the two clocks.
  std::uint64_t ticks = 0;
  std::uint64_t tightest = std::numeric_limits<std::uint64_t>::max();
  for (int attempt = 0; attempt < 4; ++attempt) {
    const std::uint64_t before = wire::read_ticks(folder_.ticks_are_cycles());
    const std::int64_t ns = wire::clock_ns();
    const std::uint64_t width = wire::read_ticks(folder_.ticks_are_cycles()) - before;
    if (width >= tightest) continue;
    tightest = width;
    ticks = before + width / 2;
    now_ns_ = ns;
  }
  if (folder_.ticks_are_cycles()) clock_.add_point(ticks, now_ns_);
  return ticks;
}

void Session::find_new_files() {
  const std::uint32_t files = folder_.control().files.load();
  if (files == std::exchange(files_seen_, files)) return;
  std::vector<std::uint32_t> pages;
  std::vector<std::pair<std::string, std::uint32_t>> rings;
  const std::vector<std::string> names = os::list_folder(folder_.path());
  if (names.empty()) look_again();  // The control file is always there: descriptors ran out.
  for (const std::string& name : names) {
    const auto id = os::to_integer<std::uint32_t>(name.substr(1, name.find('-') - 1));
    if (!id || open_files_.contains(name)) continue;
    if (name[0] == 'p') pages.push_back(*id);
    if (name[0] == 't' || name[0] == 'i') rings.emplace_back(name, *id);
  }
  // An image's rings are attached before the next page, which may be the same process after exec.
  std::ranges::sort(pages);
  const auto attach_rings = [&] {
    std::erase_if(rings, [&](const auto& ring) {
      if (by_id_.contains(ring.second)) attach_ring(ring.first, ring.second);
      return by_id_.contains(ring.second);
    });
  };
  attach_rings();
  for (const std::uint32_t id : pages) {
    attach_process(id);
    attach_rings();
  }
}

void Session::attach_process(std::uint32_t id) {
  const std::string name = "p" + std::to_string(id);
  os::UniqueFd file = os::open_file(folder_.path() / name, O_RDWR | O_NOFOLLOW);
  os::Mapping mapping = file ? os::Mapping(file.get(), wire::kPageBytes) : os::Mapping();
  const auto* page = mapping.as<wire::ProcessPage>();
  if (page == nullptr) {
    recording_.note("process-unreadable",
                    "the agent could not open a process's events: " + std::string(strerror(errno)));
    return look_again();
  }
  open_files_.insert(name);

  const int pid = page->pid;
  const ProcessKey key{page->pid_namespace, pid};
  const std::string start_time = key.first == own_pid_namespace_ ? os::start_time_of(pid) : "";
  const std::int64_t start_ns = std::min(clock_.to_ns(page->start_ticks), now_ns_);
  Live& live = live_[key];
  if (live.process != nullptr) {
    const bool has_exited = live.reader && live.page.as<wire::ProcessPage>()->exit_ticks != 0;
    const bool is_reused = !start_time.empty() && start_time != live.start_time;
    const std::int64_t end_ns = live.reader ? end_image(live, start_ns) : start_ns;
    if (has_exited || is_reused) {
      end_process(live, end_ns);
      live = {};
    }
  }

  const bool is_new = live.process == nullptr;
  const Identity identity{std::clamp(page->task, 0, kMaxRanks), rank_or_none(page->launcher_rank),
                          rank_or_none(page->worker_rank)};
  // A process that sets its rank and then execs, as a wrapper script does, has become another.
  if (!is_new && identity != live.identity) end_process(live, start_ns);
  if (is_new || identity != live.identity) {
    live.identity = identity;
    live.start_time = start_time;
    live.process = &ranks_.add_process(
        identity,
        {.pid = pid, .parent_pid = page->parent_pid, .start_ns = start_ns, .end_ns = start_ns});
    live.process->set_affinity(page->affinity);
    log_process(*live.process, "has attached");
    live.is_observed = key.first == own_pid_namespace_;
    for (const auto& observer : observers_) {
      if (live.is_observed) observer->process_started(*live.process, page->leads != 0);
    }
  }
  live.process->forget_sites();
  live.process->set_command(command_of(*page));
  live.id = id;
  live.page_file = std::move(file);
  live.page = std::move(mapping);
  live.counted_losses = 0;
  live.image_ended = false;
  live.reader = std::make_unique<ProcessReader>(
      *live.process, [cycles = folder_.ticks_are_cycles()] { return wire::read_ticks(cycles); });
  by_id_[id] = &live;
}

void Session::attach_ring(const std::string& name, std::uint32_t process_id) {
  Live& live = *by_id_.at(process_id);
  const os::UniqueFd file = os::open_file(folder_.path() / name, O_RDWR | O_NOFOLLOW);
  const bool is_of_files = name[0] == 'i';
  auto mapping = std::make_shared<os::Mapping>(
      file.get(), is_of_files ? sizeof(wire::io::Page) : wire::kPageBytes + wire::kRingBytes);
  if (!*mapping) {
    live.process->lose(1, "thread-unreadable",
                       "the agent could not open a thread's events, so the count is a lower bound");
    unlink((folder_.path() / name).c_str());
    return;
  }
  open_files_.insert(name);
  const auto on_drained = [this, mapping, name] { close_file(name); };
  if (is_of_files) return live.reader->add_files(*mapping->as<wire::io::Page>(), on_drained);
  live.reader->add_ring(mapping->as<wire::RingHeader>(), on_drained);
}

void Session::close_file(const std::string& name) {
  unlink((folder_.path() / name).c_str());
  open_files_.erase(name);
}

void Session::count_losses(Live& live) {
  const std::uint64_t lost = live.page.as<wire::ProcessPage>()->lost_events.load();
  const auto events = static_cast<std::int64_t>(lost - std::exchange(live.counted_losses, lost));
  if (events == 0) return;
  live.process->lose(events, "events-dropped",
                     "the recorder had no room for them, because " + settings_.chunk_dir +
                         " was full or the agent was held up");
}

std::int64_t Session::end_image(Live& live, std::int64_t end_ns) {
  const auto& page = *live.page.as<wire::ProcessPage>();
  ProcessRow& row = live.process->row();
  if (const std::uint64_t exit_ticks = page.exit_ticks.load(); exit_ticks != 0) {
    end_ns = std::min(end_ns, clock_.to_ns(exit_ticks));
    row.exit_code = page.exit_code & 0xFF;
    live.process->set_final_usage(page.final_usage);
    live.process->set_affinity(page.affinity);
    live.start_time.clear();
  }
  if (const Task* task = ranks_.task(live.identity.task);
      task != nullptr && task->pid == row.pid && task->wait_status) {
    end_ns = std::min(end_ns, task->row.end_ns);
  }
  end_ns = live.reader->finish(std::max(end_ns, row.start_ns));
  count_losses(live);
  by_id_.erase(live.id);
  close_file("p" + std::to_string(live.id));
  live.reader.reset();
  live.page = {};
  live.page_file.reset();
  return end_ns;
}

void Session::end_process(Live& live, std::int64_t end_ns) {
  live.process->row().end_ns = end_ns;
  for (const auto& observer : observers_) {
    if (live.is_observed) observer->process_ended(*live.process, end_ns);
  }
  log_process(*live.process, "has ended");
  just_ended_.push_back(live.process);
}

std::int64_t Session::pass() {
  // Before the folder is read, so that every file of an ended image is found.
  for (auto& [key, live] : live_) live.image_ended = live.reader && is_unlocked(live.page_file);
  const std::uint64_t until_ticks = passed_ticks_ = read_clocks();
  find_new_files();
  ranks_.look_at_silent_tasks();

  std::vector<ProcessReader*> readers;
  for (const auto& [key, live] : live_) {
    if (live.reader && !live.image_ended) readers.push_back(live.reader.get());
  }
  dispatcher_->decode(readers, until_ticks, now_ns_);

  for (auto entry = live_.begin(); entry != live_.end();) {
    Live& live = entry->second;
    folder_.control().heartbeat.fetch_add(1);
    live.process->row().end_ns = now_ns_;
    if (live.reader && live.image_ended) {
      live.process->row().end_ns = end_image(live, now_ns_);
    } else if (live.reader) {
      live.reader->end_pass(until_ticks);
      auto& page = *live.page.as<wire::ProcessPage>();
      page.window = live.process->window().state();
      page.window_ranges = live.process->window().ranges_seen();
      page.window_ticks = until_ticks;
      count_losses(live);
      live.process->forget_history(now_ns_, false);
    }
    // Without an image it may be between two, or running a static program.
    if (live.reader ||
        (!live.start_time.empty() && live.start_time == os::start_time_of(entry->first.second))) {
      ++entry;
    } else {
      end_process(live, live.process->row().end_ns);
      entry = live_.erase(entry);
    }
  }

  folder_.control().heartbeat.fetch_add(1);
  const std::int64_t next_ns = poll_observers(now_ns_);
  for (const auto& observer : observers_) observer->pass_ended(now_ns_);
  // Only now, since their last call-path samples needed it.
  for (Process* process : just_ended_) {
    process->forget_history(now_ns_, true);
    ranks_.retire(*process);
  }
  just_ended_.clear();
  return next_ns;
}

std::int64_t Session::poll_observers(std::int64_t now_ns) {
  std::int64_t next_ns = std::numeric_limits<std::int64_t>::max();
  for (const auto& observer : observers_) next_ns = std::min(next_ns, observer->poll(now_ns));
  return next_ns;
}

void Session::thin_metrics() {
  for (const auto& observer : observers_) observer->thin_out();
}

void Session::find_unrecorded_programs() {
  for (const std::string& name : os::list_folder(folder_.path())) {
    const auto fields = os::split(name, '.');
    if (fields.size() != 4 ||
        (fields[0] != wire::kUnrecordedPrefix && fields[0] != wire::kContainedPrefix))
      continue;
    const auto number = [&](int field) {
      return rank_or_none(os::to_integer<int>(fields[field]).value_or(kNone));
    };
    std::error_code vanished;
    ranks_.add_unrecorded({std::max(number(1), 0), number(2), number(3)},
                          {os::valid_utf8(read_symlink(folder_.path() / name, vanished).string()),
                           fields[0] == wire::kContainedPrefix},
                          now_ns_);
  }
  const wire::CutOffRanks& cut_off = folder_.control().cut_off;
  for (std::size_t index = 0;
       index < std::min<std::size_t>(cut_off.count, std::size(cut_off.ranks)); ++index) {
    const auto [task, launcher_rank, worker_rank] = cut_off.ranks[index];
    ranks_.add_unrecorded(
        {std::clamp(task, 0, kMaxRanks), rank_or_none(launcher_rank), rank_or_none(worker_rank)},
        {"a wrapper", true}, now_ns_);
  }
}

void Session::finish() {
  look_again();
  pass();
  set_cpus({});  // The helpers end, and leave the limit on processes to the writers.
  for (auto& [key, live] : live_) {
    if (live.reader && !is_unlocked(live.page_file) && live.process->has_events()) {
      live.process->note("process-outlived-step",
                         "a process was still running when the step ended");
    }
    end_process(live, live.reader ? end_image(live, now_ns_) : now_ns_);
  }
  live_.clear();
  find_unrecorded_programs();
  for (const auto& observer : observers_) observer->finish(now_ns_);
  observers_.clear();
}

bool Session::find_names(bool begins) {
  return std::ranges::count_if(observers_,
                               [&](const auto& it) { return !it->find_names(begins); }) == 0;
}

void Session::pretend_end() {
  recording_.set_snapshot();
  for (const auto& observer : observers_) observer->pretend_end();
  for (auto& [key, live] : live_) {
    if (live.reader) live.reader->pretend_end(passed_ticks_, now_ns_);
  }
  find_unrecorded_programs();
}

void Session::publish(const std::vector<std::int64_t>& spool_losses) {
  spool::Catalog& catalog = recording_.catalog();
  catalog.node.end_ns = now_ns_;
  for (const ProcessRow& process : catalog.processes) {
    catalog.node.end_ns = std::max(catalog.node.end_ns, process.end_ns);
  }
  ranks_.publish(catalog.node.end_ns, spool_losses);
  const auto unattached_events =
      static_cast<std::int64_t>(folder_.control().unattached_events.load() % (1ULL << 48));
  if (unattached_events == 0) return;
  catalog.node.lost_events += unattached_events;
  catalog.notes.push_back(
      spool::make_note("events-dropped", os::format_count(unattached_events) +
                                             " events were lost: no file could be made in " +
                                             settings_.chunk_dir + ", which may be full"));
}

}  // namespace rankscope::drain
