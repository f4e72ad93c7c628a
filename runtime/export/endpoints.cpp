#include "runtime/export/endpoints.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <tuple>

namespace rankscope::exporting {
namespace {

constexpr std::size_t kLoadedAtOnce = 2048;

bool earlier(const Endpoint& a, const Endpoint& b) {
  return std::tie(a.time_ns, a.is_send, a.message) < std::tie(b.time_ns, b.is_send, b.message);
}

std::string temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

void check(bool succeeded) {
  if (succeeded) return;
  throw std::system_error(errno, std::generic_category(),
                          "cannot sort messages in " + temporary_folder() + " (set TMPDIR)");
}

}  // namespace

bool EndpointSorter::later(const Run& a, const Run& b) { return earlier(b.head(), a.head()); }

void EndpointSorter::add(const Endpoint& endpoint) {
  if (pending_.size() == run_length_) spill();
  pending_.push_back(endpoint);
}

void EndpointSorter::spill() {
  if (!file_) {
    const ScratchFolder folder(temporary_folder());  // The open file outlives its name.
    file_.reset(std::fopen((folder.path() / "messages").c_str(), "w+"));
    check(file_ != nullptr);
  }
  std::sort(pending_.begin(), pending_.end(), earlier);
  check(std::fwrite(pending_.data(), sizeof(Endpoint), run_length_, file_.get()) == run_length_);
  runs_.push_back({.next_spilled = spilled_, .end_spilled = spilled_ + run_length_});
  spilled_ += run_length_;
  pending_.clear();
}

void EndpointSorter::load(Run& run) {
  const std::size_t count = std::min(kLoadedAtOnce, run.end_spilled - run.next_spilled);
  run.loaded.resize(count);
  run.position = 0;
  if (count == 0) return;
  check(fseeko(file_.get(), run.next_spilled * sizeof(Endpoint), SEEK_SET) == 0 &&
        std::fread(run.loaded.data(), sizeof(Endpoint), count, file_.get()) == count);
  run.next_spilled += count;
}

void EndpointSorter::finish() {
  for (Run& run : runs_) load(run);
  std::sort(pending_.begin(), pending_.end(), earlier);
  if (!pending_.empty()) runs_.push_back({.loaded = std::move(pending_)});
  std::make_heap(runs_.begin(), runs_.end(), later);
}

void EndpointSorter::pop() {
  std::pop_heap(runs_.begin(), runs_.end(), later);
  Run& run = runs_.back();
  if (++run.position == run.loaded.size()) load(run);
  if (run.loaded.empty()) {
    runs_.pop_back();
  } else {
    std::push_heap(runs_.begin(), runs_.end(), later);
  }
}

}  // namespace rankscope::exporting
