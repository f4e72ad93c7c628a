#include "runtime/sampling/call_paths/unwinder.hpp"

namespace rankscope::sampling {

const Walk& Unwinder::walk(AddressSpace& space, int pid, Registers registers,
                           const StackCopy& stack, Start start, const Module* last) {
  constexpr std::size_t kFramesInLast = 3;
  std::size_t most_frames = 256;
  walk_.frames.clear();
  walk_.met_unknown_code = false;
  Step step = Step::kCaller;
  std::optional<std::uint64_t> callee;  // where the function of the frame before begins
  // A return address is past its call, and so may be in the next function.
  for (std::uint64_t past_call = start == Start::kInterrupted ? 0 : 1;
       step == Step::kCaller && walk_.frames.size() < most_frames;) {
    const std::uint64_t address = registers[kProgramCounter] - past_call;
    const auto [module, file_offset] = space.find(address);
    walk_.met_unknown_code = module == nullptr;
    if (module == nullptr) break;
    if (past_call != 0 && (callee || (walk_.frames.empty() && start == Start::kReturning)))
      add_callee(space, pid, registers[kProgramCounter], callee);
    const Module::Site& here = modules_.site(*module, file_offset, pid);
    walk_.frames.push_back(
        {module, std::nullopt, registers[kProgramCounter], registers[kStackPointer]});
    if (module == last)
      most_frames = std::min(most_frames, walk_.frames.size() + kFramesInLast - 1);
    if (here.address) walk_.frames.back().point = CodePoint{*here.address};
    callee = here.function && !here.rule.is_signal_frame()
                 ? std::optional(address - (*here.address - *here.function))
                 : std::nullopt;
    step = here.rule.apply(registers, stack);
    if (step == Step::kStuck && start == Start::kBlocked && registers[kFramePointer] == 0 &&
        callee) {
      registers[kFramePointer] =
          find_frame_pointer(space, pid, stack, registers[kStackPointer], *callee);
      step = here.rule.apply(registers, stack);
    }
    past_call = here.rule.is_signal_frame() ? 0 : 1;
  }
  walk_.is_whole = step == Step::kOutermost;
  return walk_;
}

// A function that ends by jumping to another leaves no frame, but the call to it is still there.
void Unwinder::add_callee(AddressSpace& space, int pid, std::uint64_t return_address,
                          std::optional<std::uint64_t> running) {
  const std::uint64_t called = space.callee_before(pid, return_address).value_or(0);
  const auto [module, file_offset] = space.find(called);
  if (module == nullptr || called == running) return;
  const Module::Site& site = modules_.site(*module, file_offset, pid);
  if (module->library == Library::kOther && site.address && site.address == site.function) {
    walk_.frames.push_back({module, CodePoint{*site.address, true}});
  } else if (module->library == Library::kRecorder && site.address) {
    walk_.frames.push_back({module, CodePoint{*site.address}});
  }
}

// The kernel does not tell a blocked thread's frame pointer. It points at its own saved value,
// which lies under the return address. Older return addresses among the locals are of other calls.
std::uint64_t Unwinder::find_frame_pointer(AddressSpace& space, int pid, const StackCopy& stack,
                                           std::uint64_t from, std::uint64_t function) {
  constexpr std::uint64_t kAlignment = 16;
  for (std::uint64_t frame = (from + kAlignment - 1) & -kAlignment;
       const auto return_address = stack.word_at(frame + 8); frame += kAlignment) {
    if (space.find(*return_address - 1).first == nullptr) continue;
    const auto called = space.callee_before(pid, *return_address);
    if (called == function || called == 0U) return frame;
  }
  return 0;
}

int Unwinder::path(const Walk& walk) {
  if (walk.frames.empty()) return extend(kNone, "[unknown]");
  return extend(walk.is_whole ? kNone : extend(kNone, "[truncated]"), walk.frames);
}

int Unwinder::extend(int path, std::span<const NativeFrame> frames) {
  const auto is_ours = [](const NativeFrame& frame) {
    return frame.module->library == Library::kRecorder;
  };
  // The recorder's wrappers are left out, unless the thread is in one: then its public name shows.
  const auto innermost_call = std::find_if_not(frames.begin(), frames.end(), is_ours);
  for (auto frame = frames.end(); frame != frames.begin();) {
    --frame;
    if (!is_ours(*frame) || frame + 1 == innermost_call)
      path = recording_.stack_at(path, modules_.place(*frame->module, frame->point));
  }
  return path;
}

int Unwinder::extend(int path, std::string_view label) {
  return recording_.stack(path, recording_.name(spool::make_name("function", std::string(label))));
}

int Unwinder::site(AddressSpace& space, int pid, std::uint64_t return_address) {
  Registers registers{};
  registers[kProgramCounter] = return_address;
  std::span<const NativeFrame> frames = walk(space, pid, registers, {}, Start::kReturning).frames;
  if (!frames.empty() && frames.front().module->library == Library::kRecorder)
    frames = frames.subspan(1);
  return extend(kNone, frames);
}

}  // namespace rankscope::sampling
