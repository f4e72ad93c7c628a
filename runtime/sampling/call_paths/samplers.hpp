// The two ways in which call paths are sampled, and what they have in common.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "runtime/drain/observer.hpp"
#include "runtime/sampling/call_paths/image.hpp"
#include "runtime/sampling/call_paths/sample_writer.hpp"
#include "runtime/sampling/call_paths/unwinder.hpp"

namespace rankscope::sampling {

struct Sampling {
  // Where both samplers run, they must not count a thread's CPU time twice.
  struct Claim {
    std::int64_t sampled_ns = 0;  // by the CPU sampler, since the other last looked
    int path = kNone;             // of the latest such sample
    bool is_in_python = false;    // so the CPU sampler leaves it alone
  };

  explicit Sampling(drain::Recording& recording) : recording(recording) {}

  // Made on first use.
  std::shared_ptr<Image> image_of(int pid);

  drain::Recording& recording;
  Modules modules{recording};
  Unwinder unwinder{recording, modules};
  SampleWriter writer;
  std::map<int, std::weak_ptr<Image>> images;  // by pid
  std::unordered_map<int, Claim> claims;       // by thread id, for those that the other one watches
};

// Samples threads while they run, 199 times a second, through events that children inherit.
std::unique_ptr<drain::Observer> make_cpu_sampler(Sampling& sampling);
// Looks at every thread, running or not, at most `rate` times a second.
std::unique_ptr<drain::Observer> make_thread_sampler(Sampling& sampling, int rate,
                                                     bool has_cpu_sampler);

// What a user can do about an error of perf_event_open.
std::string perf_remedy(int error);

}  // namespace rankscope::sampling
