#include "runtime/recorder/io/files.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace rankscope::recorder::io {

constinit std::atomic<bool> is_on = false;
constinit std::atomic<std::uint16_t> marks[kMappedDescriptors];
constinit Page* page = nullptr;
constinit thread_local std::int32_t own_thread_id __attribute__((tls_model("initial-exec"))) = 0;

namespace {

constexpr std::uint32_t kFirstCapacity = 16, kClosingsPerBell = 256;

enum class Stage : std::uint8_t { kNone, kAttaching, kAttached, kRefused };
constinit std::atomic<Stage> stage = Stage::kNone;
constinit std::atomic<int> highest_marked = 0;
constinit std::atomic<std::uint32_t> next_file = 0;
pid_t own_pid = 0;

// A child that shares this memory has other descriptors.
bool is_own_process() { return getpid() == own_pid; }

constexpr std::size_t bytes_for(std::uint32_t files) {
  return offsetof(Page, files) + files * sizeof(File);
}

bool make_files_page() {
  const std::uint32_t id = attach_process();
  if (id == 0) return false;
  const Path draft = session_path(".i%u", id);
  auto* made = static_cast<Page*>(map_draft(draft, sizeof(Page), bytes_for(kFirstCapacity)));
  if (made == nullptr) return false;
  made->capacity = kFirstCapacity;
  for (std::uint32_t index = 0; index < kFirstFile; ++index) {
    made->files[index].state = File::State::kOpen;
    const std::string_view name = index == kOtherFile ? kOtherFiles : kFailedOpens;
    std::copy(name.begin(), name.end(), made->files[index].path);
  }
  if (!publish(draft, session_path("i%u", id))) {
    munmap(made, sizeof(Page));
    return false;
  }
  page = made;
  return true;
}

bool attach_files() {
  if (Stage none = Stage::kNone; stage.compare_exchange_strong(none, Stage::kAttaching))
    stage = make_files_page() ? Stage::kAttached : Stage::kRefused;
  while (stage == Stage::kAttaching) sched_yield();
  return stage == Stage::kAttached;
}

// Space is reserved before it is touched, since touching a hole in a full tmpfs raises SIGBUS.
bool grow_files(std::uint32_t capacity) {
  if (capacity >= kMaxFiles) return false;
  const int fd = open(session_path("i%u", attach_process()).data(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return false;
  const bool reserved = posix_fallocate(fd, 0, static_cast<off_t>(bytes_for(2 * capacity))) == 0;
  close(fd);
  if (reserved) page->capacity.compare_exchange_strong(capacity, 2 * capacity);
  return reserved;
}

std::uint32_t take_file(std::string_view path) {
  for (std::uint32_t capacity = 0; capacity == 0 || grow_files(capacity);) {
    capacity = std::min(page->capacity.load(), kMaxFiles);
    for (std::uint32_t tries = 0; tries < capacity; ++tries) {
      const std::uint32_t index = next_file++ % capacity;
      File& file = page->files[index];
      File::State free = File::State::kFree;
      if (file.state != free || !file.state.compare_exchange_strong(free, File::State::kTaken))
        continue;
      *std::copy(path.begin(), path.end(), file.path) = '\0';
      file.state = File::State::kOpen;
      return index;
    }
  }
  return kOtherFile;
}

// Pipes and sockets are no files, and /proc and /sys are no storage.
std::uint16_t find_mark(int descriptor) {
  std::array<char, 32> link{};
  std::array<char, sizeof(File::path) - 1> text{};
  snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  const ssize_t length = readlink(link.data(), text.data(), text.size());
  if (length <= 0) return kUnknown;
  const std::string_view path(text.data(), length);
  if (path[0] != '/' || path.starts_with("/proc/") || path.starts_with("/sys/") ||
      path.starts_with("/memfd:")) {
    return kNoFile;
  }
  if (!attach_files()) return kNoRoom;
  return kFirstMark + (descriptor < kMappedDescriptors ? take_file(path) : kOtherFile);
}

File* marked_file(std::uint16_t mark) {
  return mark >= kFirstMark ? &page->files[mark - kFirstMark] : nullptr;
}

File* mark_anew(int descriptor) {
  const std::uint16_t mark = find_mark(descriptor);
  if (mark == kNoRoom) count_lost(1);
  if (descriptor >= kMappedDescriptors) return marked_file(mark);
  for (int highest = highest_marked;
       descriptor > highest && !highest_marked.compare_exchange_weak(highest, descriptor);) {
  }
  std::uint16_t first = kUnknown;
  if (marks[descriptor].compare_exchange_strong(first, mark)) return marked_file(mark);
  closed(marked_file(mark));
  return marked_file(first);
}

}  // namespace

void start() {
  own_pid = getpid();
  is_on = tracing(wire::kIo);
}

void stop() {
  if (!is_on || !is_own_process()) return;
  is_on = false;
  if (stage == Stage::kAttached) page->has_stopped = 1;
}

void forget_after_fork() {
  if (stage == Stage::kAttached) disown(page, sizeof(Page));
  stage = Stage::kNone;
  std::fill_n(marks, highest_marked.exchange(0) + 1, kUnknown);
  own_pid = getpid();
  own_thread_id = 0;
}

std::int32_t find_thread_id() {
  const auto id = static_cast<std::int32_t>(syscall(SYS_gettid));
  if (is_own_process()) own_thread_id = id;
  return id;
}

File* look_up(int descriptor) {
  const ErrnoGuard guard;
  if (!is_own_process()) return nullptr;
  if (descriptor < kMappedDescriptors && marks[descriptor] == kNoRoom) {
    count_lost(1);
    return nullptr;
  }
  return mark_anew(descriptor);
}

File* opened(int descriptor) {
  // Its last file may have been closed by a call that is not seen.
  closed(release(descriptor));
  if (!is_counting()) return nullptr;
  const ErrnoGuard guard;
  if (!is_own_process()) return nullptr;
  if (descriptor >= 0) return mark_anew(descriptor);
  return attach_files() ? &page->files[kFailedFile] : nullptr;
}

File* release(int descriptor) {
  if (descriptor < 0 || descriptor >= kMappedDescriptors || !is_on ||
      marks[descriptor] == kUnknown || !is_own_process()) {
    return nullptr;
  }
  return marked_file(marks[descriptor].exchange(kUnknown));
}

void closed(File* file) {
  if (file == nullptr || file < page->files + kFirstFile || file >= page->files + kMaxFiles) return;
  file->state = File::State::kClosed;
  if (++page->closings % kClosingsPerBell != 0) return;
  const ErrnoGuard guard;
  ring_doorbell();
}

void TimedCall::add_long(const File& file, LongCall call) {
  // A forked child may be returning from a call that its parent began.
  if (stage != Stage::kAttached || &file < page->files || &file >= page->files + kMaxFiles) return;
  std::uint64_t position = page->head;
  do {
    if (position - page->tail >= kLongCalls) return static_cast<void>(++page->left_out);
  } while (!page->head.compare_exchange_weak(position, position + 1));
  Page::Slot& slot = page->long_calls[position % kLongCalls];
  call.file = static_cast<std::uint16_t>(&file - page->files);
  slot.call = call;
  slot.position = position + 1;
  if (position - page->tail != kLongCalls / 2) return;
  const ErrnoGuard guard;
  ring_doorbell();
}

}  // namespace rankscope::recorder::io
