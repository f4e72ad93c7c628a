#include "runtime/drain/io/file_reader.hpp"

#include <cstring>

#include "runtime/os/format.hpp"
#include "runtime/os/secrets.hpp"

namespace rankscope::drain {

using wire::io::File;

std::size_t FileReader::capacity() const {
  return std::min(page_->capacity.load(), wire::io::kMaxFiles);
}

void FileReader::pass(std::int64_t now_ns) {
  const bool is_due = now_ns - read_ns_ >= kSecondNs;
  if (is_due) read_ns_ = now_ns;
  if (const std::uint32_t closings = page_->closings;
      closings != std::exchange(closings_, closings) || is_due) {
    return take_totals(is_due);
  }
  take_long_calls();
}

// A closed file is freed only after its long calls, which name it by number.
void FileReader::take_totals(bool of_open_files) {
  std::vector<std::size_t> closed;
  for (std::size_t index = 0; index < capacity(); ++index) {
    const File::State state = page_->files[index].state;
    if (state == File::State::kClosed) closed.push_back(index);
    if (state == File::State::kClosed || (state == File::State::kOpen && of_open_files))
      take_totals(index);
  }
  take_long_calls();
  for (const std::size_t index : closed) {
    File& file = page_->files[index];
    for (wire::io::Totals& totals : file.totals) {
      for (auto* figure : {&totals.calls, &totals.bytes, &totals.ticks, &totals.max_ticks})
        figure->store(0, std::memory_order_relaxed);
    }
    file.thread_id = 0;
    seen_[index] = {};
    file.state = File::State::kFree;
  }
}

void FileReader::take_totals(std::size_t index) {
  constexpr std::uint64_t kFarthest = 1ULL << 56;
  seen_.resize(std::max(seen_.size(), index + 1));
  for (int call = 0; call < wire::io::kCallCount; ++call) {
    const wire::io::Totals& totals = page_->files[index].totals[call];
    const Seen::Totals now{totals.calls, totals.bytes, totals.ticks};
    const Seen::Totals before = std::exchange(seen_[index].totals[call], now);
    if (now.calls == before.calls && now.bytes == before.bytes && now.ticks == before.ticks)
      continue;
    process_.add(IoRow{.file = name_of(index),
                       .name = process_.recording().name(
                           spool::make_name("io", std::string(wire::io::kCallNames[call]))),
                       .calls = static_cast<std::int64_t>((now.calls - before.calls) % kFarthest),
                       .total_ns = process_.length_ns(now.ticks - before.ticks),
                       .max_ns = process_.length_ns(totals.max_ticks),
                       .bytes = static_cast<std::int64_t>((now.bytes - before.bytes) % kFarthest)});
    if (index == wire::io::kOtherFile)
      process_.note("io-calls-folded", "a process had too many files open to tell them all apart");
  }
}

int FileReader::name_of(std::size_t index) {
  constexpr std::string_view kDeleted = " (deleted)";
  seen_.resize(std::max(seen_.size(), index + 1));
  if (seen_[index].name != kNone) return seen_[index].name;
  const char* text = page_->files[index].path;
  std::string path(text, strnlen(text, sizeof(File::path)));
  if (path.ends_with(kDeleted)) path.resize(path.size() - kDeleted.size());
  return seen_[index].name =
             process_.recording().name(spool::make_name("file", os::masked_value("", path)));
}

void FileReader::take_long_calls() {
  for (std::uint32_t count = 0; count < wire::io::kLongCalls; ++count) {
    const wire::io::Page::Slot& slot = page_->long_calls[tail_ % wire::io::kLongCalls];
    if (slot.position != tail_ + 1) break;
    const wire::io::LongCall call = slot.call;
    page_->tail = ++tail_;
    emit(call, process_.to_ns(call.end_ticks), false);
  }
}

void FileReader::emit(const wire::io::LongCall& call, std::int64_t end_ns, bool is_unfinished) {
  const std::int64_t start_ns = std::max(process_.to_ns(call.start_ticks), process_.row().start_ns);
  if (end_ns - start_ns < kLongEventNs || end_ns > wire::clock_ns() + kSecondNs ||
      call.file >= capacity() || call.call >= wire::io::kCallCount || call.thread_id <= 0) {
    return;
  }
  Recording& recording = process_.recording();
  const Track& thread = process_.thread(call.thread_id);
  const int file = name_of(call.file);
  spool::Event event{
      .start_ns = start_ns,
      .duration_ns = end_ns - start_ns,
      .bytes = call.bytes > 0 ? call.bytes : kNone,
      .track = thread.index(),
      .name = recording.name(spool::make_name("io", std::string(wire::io::kCallNames[call.call]),
                                              recording.catalog().names[file].text)),
      .phase = thread.phase_at(start_ns),
      .flags = static_cast<std::uint8_t>(is_unfinished ? spool::kUnfinished : 0)};
  event.set_site(process_.site(call.return_address));
  process_.emit_uncounted(event);
  if (is_unfinished)
    process_.add_pending(
        {.name = event.name, .posted_ns = start_ns, .track = event.track, .site = event.site()});
}

void FileReader::read_from_a_copy() {
  const std::size_t files = capacity();
  copy_ = std::make_unique<wire::io::Page>();
  std::memcpy(static_cast<void*>(copy_.get()), page_,
              offsetof(wire::io::Page, files) + files * sizeof(File));
  page_ = copy_.get();
  page_->capacity = files;
}

void FileReader::finish(std::int64_t end_ns) {
  take_totals(true);
  for (std::size_t index = 0; index < capacity(); ++index) {
    const File& file = page_->files[index];
    if (file.thread_id == 0) continue;
    emit({file.start_ticks, 0, file.return_address, kNone, file.thread_id,
          static_cast<std::uint16_t>(index), static_cast<std::uint16_t>(file.call)},
         end_ns, true);
  }
  if (const std::int64_t left_out = page_->left_out & INT32_MAX; left_out > 0) {
    process_.note("io-calls-folded", "up to " + os::counted(left_out, "long I/O call") +
                                         " came too fast for the timeline; /io counts them all");
  }
  if (page_->has_stopped != 0)
    process_.note("io-calls-folded",
                  "a process confined itself with seccomp, so its I/O is counted only until then");
}

std::optional<OpenCall> FileReader::open_call(int thread_id) const {
  for (std::size_t index = 0; index < capacity(); ++index) {
    const File& file = page_->files[index];
    if (file.thread_id == thread_id)
      return OpenCall{file.frame, file.return_address, file.start_ticks};
  }
  return std::nullopt;
}

}  // namespace rankscope::drain
