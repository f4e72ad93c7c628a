#include "runtime/recorder/session.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/io/files.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/self.hpp"

namespace rankscope::recorder {

std::uint32_t fork_generation = 1;
bool ticks_are_cycles = false;
constinit GpuListener gpu_listener;
constinit thread_local bool is_in_recorder __attribute__((tls_model("initial-exec"))) = false;
constinit std::atomic<bool> has_chosen_tracer = false;

namespace {

struct Session {
  std::array<char, kMaxFolderBytes> folder;
  int task;
  std::uint32_t sources;
  wire::Control* control;
  std::atomic<wire::ProcessPage*> page;
  std::uint32_t process_id;
  bool refused;
  bool leads;
};

constinit Session session{};
pthread_once_t configured = PTHREAD_ONCE_INIT;
pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;

// Under Yama, only a process's ancestors may read its memory, and whoever it names.
void let_agent_look() {
  const wire::Control* shared = session.control;
  if (shared != nullptr && shared->agent_pid != 0 && !has_chosen_tracer &&
      shared->agent_pid_namespace == pid_namespace()) {
    prctl(PR_SET_PTRACER, shared->agent_pid, 0, 0, 0);
  }
}

void start_forked_child() {
  const ErrnoGuard guard;
  if (wire::ProcessPage* page = session.page.exchange(nullptr)) disown(page, wire::kPageBytes);
  session.refused = session.leads = false;
  attaching = PTHREAD_MUTEX_INITIALIZER;
  ++fork_generation;
  forget_threads_after_fork();
  io::forget_after_fork();
  has_chosen_tracer = false;
  let_agent_look();
}

void record_exit(int status, void* /*unused*/) {
  const ErrnoGuard guard;
  wire::ProcessPage* page = session.page.load();
  if (page == nullptr || page->pid != getpid()) return;
  page->exit_code = status & 0xFF;
  describe_exit(*page);
  page->exit_ticks.store(now_ticks(), std::memory_order_release);
}

void configure() {
  const ErrnoGuard guard;
  const char* text = getenv(wire::kSessionVariable);
  if (text == nullptr) return;
  const int task = take_number(text);
  if (task < 0 || *text++ != ',') return;
  const int sources = take_number(text);
  if (sources < 0 || *text++ != ',' || strlen(text) >= session.folder.size()) return;
  memcpy(session.folder.data(), text, strlen(text));
  session.task = task;
  session.sources = sources;
  exec::remember_environment();
  pthread_atfork(nullptr, nullptr, start_forked_child);
  on_exit(record_exit, nullptr);
}

bool map_control() {
  const int fd = open(session_path("%s", wire::kControlFile).data(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return false;
  void* mapping = mmap(nullptr, wire::kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (mapping == MAP_FAILED) return false;
  if (static_cast<wire::Control*>(mapping)->magic != wire::kMagic) {
    munmap(mapping, wire::kPageBytes);
    return false;
  }
  session.control = static_cast<wire::Control*>(mapping);
  ticks_are_cycles = session.control->ticks_are_cycles != 0;
  return true;
}

bool make_page() {
  if (session.folder[0] == '\0' || (session.control == nullptr && !map_control())) return false;
  const std::uint32_t id = session.control->next_id.fetch_add(1) + 1;
  const Path draft = session_path(".p%u", id);
  auto* page =
      static_cast<wire::ProcessPage*>(map_draft(draft, wire::kPageBytes, wire::kPageBytes));
  if (page == nullptr) return false;
  page->magic = wire::kMagic;
  page->start_ticks = now_ticks();
  page->task = session.task;
  page->leads = session.leads ? 1 : 0;
  describe_start(*page);
  if (!publish(draft, session_path("p%u", id))) {
    munmap(page, wire::kPageBytes);
    return false;
  }
  session.process_id = id;
  session.page.store(page, std::memory_order_release);
  if (session.leads) ring_doorbell();
  return true;
}

// A rank's first process attaches at once, so that a rank without events still appears. The rest
// pay a few system calls here and attach with their first event, if they ever have one.
bool claim_lead() {
  const Path link = rank_path("lead", environ);
  std::array<char, 16> pid{};
  if (readlink(link.data(), pid.data(), pid.size() - 1) > 0) {
    const char* text = pid.data();
    const int leader = take_number(text);
    if (leader == getpid()) return true;
    if (leader <= 0 || kill(leader, 0) == 0 || errno != ESRCH) return false;
    unlink(link.data());
  }
  snprintf(pid.data(), pid.size(), "%d", getpid());
  return symlink(pid.data(), link.data()) == 0;
}

// glibc passes main's arguments to a constructor.
__attribute__((constructor)) void start(int /*count*/, char** arguments) {
  const ErrnoGuard guard;
  pthread_once(&configured, configure);
  if (session.folder[0] != '\0') exec::follow_into_container(arguments);
  if (session.folder[0] != '\0' && exec::relay_if_task_prolog()) {
    session.folder[0] = '\0';
    session.sources = 0;
  }
  // Every process maps it, since one may lose sight of the folder before it has anything to say.
  if (session.folder[0] == '\0' || (session.control == nullptr && !map_control())) return;
  let_agent_look();
  io::start();
  if (!claim_lead()) return;
  session.leads = true;
  attach_process();
}

}  // namespace

bool tracing(wire::Source source) {
  pthread_once(&configured, configure);
  return (session.sources & source) != 0;
}

Path session_path(const char* format, ...) {
  Path path;
  const int length = snprintf(path.data(), path.size(), "%s/", session.folder.data());
  va_list values;
  va_start(values, format);
  vsnprintf(path.data() + length, path.size() - length, format, values);
  va_end(values);
  return path;
}

const char* session_folder() { return session.folder.data(); }

void note_if_cut_off(char* const* environment) {
  if (session.control == nullptr || access(session.folder.data(), W_OK) == 0) return;
  wire::CutOffRanks& cut_off = session.control->cut_off;
  const wire::CutOffRanks::Rank own{session.task, launcher_rank(environment),
                                    worker_rank(environment)};
  for (std::size_t index = 0; index < std::size(cut_off.ranks) && index < cut_off.count; ++index) {
    if (cut_off.ranks[index] == own) return;
  }
  if (const std::uint32_t index = cut_off.count++; index < std::size(cut_off.ranks)) {
    cut_off.ranks[index] = own;
  }
}

Path rank_path(const char* prefix, char* const* environment) {
  return session_path("%s.%d.%d.%d", prefix, session.task, launcher_rank(environment),
                      worker_rank(environment));
}

std::uint32_t attach_process() {
  pthread_once(&configured, configure);
  pthread_mutex_lock(&attaching);
  if (session.page.load() == nullptr && !session.refused) session.refused = !make_page();
  const std::uint32_t id = session.refused ? 0 : session.process_id;
  pthread_mutex_unlock(&attaching);
  return id;
}

wire::Control& control() { return *session.control; }

wire::ProcessPage& process_page() { return *session.page.load(); }

void ring_doorbell() {
  control().doorbell.fetch_add(1);
  syscall(SYS_futex, &control().doorbell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void count_lost(std::uint64_t events) {
  wire::ProcessPage* page = session.page.load(std::memory_order_acquire);
  if (page == nullptr) {
    const ErrnoGuard guard;
    if (attach_process() != 0) page = session.page.load();
  }
  if (page != nullptr) {
    page->lost_events.fetch_add(events, std::memory_order_relaxed);
  } else if (session.control != nullptr) {
    session.control->unattached_events.fetch_add(events, std::memory_order_relaxed);
  }
}

void* map_draft(const Path& draft, std::size_t bytes, std::size_t reserved_bytes) {
  // Growing a file past this limit would raise SIGXFSZ in the application.
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < bytes) return nullptr;
  const int fd = open(draft.data(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return nullptr;
  void* mapping = MAP_FAILED;
  // The mapping keeps the lock, so the agent sees the end of the process however it comes.
  if (ftruncate(fd, static_cast<off_t>(bytes)) == 0 && flock(fd, LOCK_SH) == 0 &&
      posix_fallocate(fd, 0, static_cast<off_t>(reserved_bytes)) == 0) {
    mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  close(fd);
  if (mapping != MAP_FAILED) return mapping;
  unlink(draft.data());
  return nullptr;
}

bool publish(const Path& draft, const Path& path) {
  if (rename(draft.data(), path.data()) != 0) return false;
  control().files.fetch_add(1);
  return true;
}

void disown(void* mapping, std::size_t bytes) {
  static_cast<void>(mmap(mapping, bytes, PROT_READ | PROT_WRITE,
                         MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

}  // namespace rankscope::recorder
