// Takes the place of call_paths/ in a build that cannot have it.
#include "runtime/sampling/observers.hpp"

namespace rankscope::sampling {
namespace {

class IdleObserver final : public drain::Observer {
 public:
  void process_started(drain::Process& /*process*/, bool /*leads*/) override {}
  void process_ended(drain::Process& /*process*/, std::int64_t /*end_ns*/) override {}
  std::int64_t poll(std::int64_t now_ns) override { return now_ns + 3'600'000'000'000; }
  void finish(std::int64_t /*now_ns*/) override {}
};

}  // namespace

std::unique_ptr<drain::Observer> make_call_path_observer(drain::Recording& recording) {
  recording.note(wire::Severity::kWarning, "cpu-sampling-unavailable",
                 "call paths were not sampled: this build of rankscope lacks it, since it needs "
                 "libdw and an x86-64 or aarch64 processor");
  return std::make_unique<IdleObserver>();
}

}  // namespace rankscope::sampling
