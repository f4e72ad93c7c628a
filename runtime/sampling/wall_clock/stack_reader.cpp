#include "runtime/sampling/wall_clock/stack_reader.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "runtime/os/secrets.hpp"
#include "runtime/sampling/process_memory.hpp"

namespace rankscope::sampling {

using Start = Unwinder::Start;

bool StackReader::begin_round() {
  if (!image_->update()) return false;
  if (std::exchange(programs_, image_->programs()) != programs_) python_.reset();
  if (std::exchange(mappings_, image_->mappings()) != mappings_ && !python_)
    python_ = python::Interpreter::find(*image_, sampling_.modules, sampling_.recording, exports_);
  if (python_) python_->begin_round();
  return true;
}

// Beneath Python's frames, the native ones are of no use.
const Walk& StackReader::walk(const Registers& registers, const StackCopy& stack, Start start,
                              bool is_python) {
  const auto attempt = [&]() -> const Walk& {
    return sampling_.unwinder.walk(image_->space(), image_->pid(), registers, stack, start,
                                   is_python ? &python_->module() : nullptr);
  };
  const Walk& found = attempt();
  return found.met_unknown_code && image_->remap() ? attempt() : found;
}

// Most stacks are shallow, so little is copied at first.
const Walk& StackReader::walk_live(const Registers& registers, Start start, bool is_python) {
  constexpr std::size_t kMostBytes = 1 << 20;
  thread_local std::vector<std::byte> buffer;
  const std::uint64_t top = registers[kStackPointer];
  std::size_t copied = 0;
  for (std::size_t bytes = 4 << 10;; bytes *= 4) {
    buffer.resize(std::max(buffer.size(), bytes));
    copied += read_memory(image_->pid(), top + copied, &buffer[copied], bytes - copied);
    const Walk& found = walk(registers, {top, std::span(buffer).first(copied)}, start, is_python);
    if (found.is_whole || found.met_unknown_code || copied < bytes || bytes >= kMostBytes ||
        (is_python && frames_above_python(found) < found.frames.size())) {
      return found;
    }
  }
}

// No Python frame can lie among those that the interpreter's innermost function has called.
std::size_t StackReader::frames_above_python(const Walk& walk) const {
  return std::ranges::find(walk.frames, &python_->module(), &NativeFrame::module) -
         walk.frames.begin();
}

int StackReader::python_path(const python::Interpreter::Frames& frames) {
  Unwinder& unwinder = sampling_.unwinder;
  if (frames.places.empty()) return unwinder.extend(kNone, "[unknown]");
  int path = frames.is_whole ? kNone : unwinder.extend(kNone, "[truncated]");
  for (auto place = frames.places.rbegin(); place != frames.places.rend(); ++place)
    path = sampling_.recording.stack_at(path, *place);
  return frames.is_collecting ? unwinder.extend(path, kCollectingFrame) : path;
}

StackReader::Seen StackReader::blocked(int thread_id, const Posture& posture) {
  Unwinder& unwinder = sampling_.unwinder;
  if (posture.is_hidden) return {unwinder.extend(kNone, "[unknown]"), posture.state, false};
  const auto* frames = python_ ? python_->frames_of(thread_id) : nullptr;
  const bool wants_gil =
      python_ && posture.state == ThreadState("lock") && python_->is_gil(posture.lock);
  if (wants_gil && frames != nullptr) return {python_path(*frames), "gil", true};

  Registers registers{};
  registers[kStackPointer] = posture.stack_pointer;
  registers[kProgramCounter] = posture.program_counter;
  const Walk& native = walk_live(registers, Start::kBlocked, frames != nullptr);
  int path = kNone;
  if (frames == nullptr) {
    path = unwinder.path(native);
  } else {
    const std::size_t count = frames_above_python(native);
    path = python_path(*frames);
    if (count == native.frames.size()) path = unwinder.extend(path, "[truncated]");
    path = unwinder.extend(path, std::span(native.frames).first(count));
  }
  if (posture.descriptor >= 0) {
    std::error_code closed;
    std::string file = std::filesystem::read_symlink(
        fmt::format("/proc/{}/fd/{}", image_->pid(), posture.descriptor), closed);
    // The number of a pipe or a socket means nothing later.
    if (!file.empty() && file[0] != '/') file = "a " + file.substr(0, file.find(':'));
    drain::Recording& recording = sampling_.recording;
    if (!file.empty())
      path = recording.stack(path,
                             recording.name(spool::make_name("file", os::masked_value("", file))));
  }
  return {path, wants_gil ? ThreadState("gil") : posture.state, frames != nullptr};
}

// The kernel's sample is older than the Python frames. It belongs under them only if the return
// addresses on both sides of the interpreter's call are still where they were.
bool StackReader::is_still_in_call(const Walk& walk, const StackCopy& then) const {
  constexpr std::size_t kEachSide = 3;
  const std::size_t boundary = frames_above_python(walk);
  if (boundary < 2 || boundary == walk.frames.size()) return false;
  const std::size_t first = std::max(boundary, kEachSide + 1) - kEachSide;
  for (std::size_t at = first; at < std::min(boundary + kEachSide, walk.frames.size()); ++at) {
    const NativeFrame& frame = walk.frames[at];
    if (frame.program_counter == 0) continue;
    std::uint64_t slot = frame.stack_pointer - sizeof slot;
    while (then.word_at(slot).value_or(frame.program_counter) != frame.program_counter)
      slot -= sizeof slot;
    if (read_value(image_->pid(), slot) != frame.program_counter) return false;
  }
  return true;
}

std::optional<int> StackReader::running_python(const drain::Process& owner, int thread_id,
                                               const perf::Sample* latest) {
  const auto call = python_ ? owner.open_call(thread_id) : std::nullopt;
  const auto* frames = python_ ? python_->frames_of(thread_id) : nullptr;
  if (frames == nullptr) return std::nullopt;
  const int path = python_path(*frames);
  if (frames->is_collecting) return path;
  const Walk* native = call ? walk_from_call(owner, thread_id, *call, true) : nullptr;
  if (native == nullptr && latest != nullptr && latest->registers) {
    native = &walk(*latest->registers, latest->stack, Start::kInterrupted, true);
    if (!is_still_in_call(*native, latest->stack)) return path;
  }
  if (native == nullptr) return path;
  return sampling_.unwinder.extend(path,
                                   std::span(native->frames).first(frames_above_python(*native)));
}

int StackReader::sampled(const perf::Sample& sample) {
  if (!sample.registers) return sampling_.unwinder.path({});
  const Walk& found = walk(*sample.registers, sample.stack, Start::kInterrupted);
  was_in_mpi_ = std::ranges::any_of(found.frames, [](const NativeFrame& frame) {
    return frame.module->library == Library::kMpi;
  });
  return sampling_.unwinder.path(found);
}

// The recorder's wrapper has left its frame's address, from which the callers can be followed.
const Walk* StackReader::walk_from_call(const drain::Process& process, int thread_id,
                                        const drain::OpenCall& call, bool is_python) {
  const auto saved = kFramePointerEndsFrame ? read_value(image_->pid(), call.frame) : std::nullopt;
  if (!saved) return nullptr;
  Registers registers{};
  registers[kProgramCounter] = call.return_address;
  registers[kFramePointer] = *saved;
  registers[kStackPointer] = call.frame + 16;
  const Walk& found = walk_live(registers, Start::kReturning, is_python);
  return process.open_call(thread_id) == call ? &found : nullptr;
}

int StackReader::in_call(const drain::Process& process, int thread_id,
                         const drain::OpenCall& call) {
  if (const Walk* found = walk_from_call(process, thread_id, call, false))
    return sampling_.unwinder.path(*found);
  Registers registers{};
  registers[kProgramCounter] = call.return_address;
  return sampling_.unwinder.path(walk(registers, {}, Start::kReturning));
}

}  // namespace rankscope::sampling
