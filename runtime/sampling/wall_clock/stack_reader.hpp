// The call paths of one live process's threads: native frames, Python's, or both.
#pragma once

#include <memory>
#include <optional>

#include "runtime/sampling/call_paths/perf_rings.hpp"
#include "runtime/sampling/call_paths/samplers.hpp"
#include "runtime/sampling/python/interpreter.hpp"
#include "runtime/sampling/wall_clock/thread_probe.hpp"

namespace rankscope::sampling {

// Paths are rows of Catalog::stacks.
class StackReader {
 public:
  struct Seen {
    int path;
    ThreadState state;
    bool is_python;
  };

  StackReader(Sampling& sampling, python::Interpreter::ExportCache& exports, int pid)
      : sampling_(sampling), exports_(exports), image_(sampling.image_of(pid)) {}

  Image& image() { return *image_; }
  // Call it before each round of threads. False once the process has ended.
  bool begin_round();

  Seen blocked(int thread_id, const Posture& posture);
  // Nothing unless the thread runs Python. `latest` is the kernel's last sample of it, if any.
  std::optional<int> running_python(const drain::Process& owner, int thread_id,
                                    const perf::Sample* latest);
  int sampled(const perf::Sample& sample);
  [[nodiscard]] bool was_in_mpi() const { return was_in_mpi_; }  // that sample
  int in_call(const drain::Process& process, int thread_id, const drain::OpenCall& call);

 private:
  const Walk& walk(const Registers& registers, const StackCopy& stack, Unwinder::Start start,
                   bool is_python = false);
  const Walk& walk_live(const Registers& registers, Unwinder::Start start, bool is_python);
  const Walk* walk_from_call(const drain::Process& process, int thread_id,
                             const drain::OpenCall& call, bool is_python);
  [[nodiscard]] std::size_t frames_above_python(const Walk& walk) const;
  [[nodiscard]] bool is_still_in_call(const Walk& walk, const StackCopy& then) const;
  int python_path(const python::Interpreter::Frames& frames);

  Sampling& sampling_;
  python::Interpreter::ExportCache& exports_;
  std::shared_ptr<Image> image_;
  std::unique_ptr<python::Interpreter> python_;
  bool was_in_mpi_ = false;
  int mappings_ = 0, programs_ = 0;  // of the image, when it was last searched for Python
};

}  // namespace rankscope::sampling
