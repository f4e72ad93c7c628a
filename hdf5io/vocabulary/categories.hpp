// What a row of /names can name. Reports and the page list the categories in this order.
#pragma once

#include <cstdint>

#include "hdf5io/vocabulary/nccl.hpp"
#include "hdf5io/vocabulary/term.hpp"

namespace rankscope {

// What the time in an event counts as. Gloo is judged as MPI is.
enum class Activity : std::uint8_t { kOther, kMpi, kRange, kNccl, kCuda, kKernel, kCopy };

enum class Paradigm : std::uint8_t { kUser, kMpi, kCuda, kProfiler };

struct CategoryInfo {
  std::string_view key, title;
  Activity activity = Activity::kOther;
  Paradigm paradigm = Paradigm::kUser;
  bool has_fixed_names = false;  // so a flood of other names must not crowd them out
  bool is_incidental = false;    // listed only where it takes a notable time
};

inline constexpr CategoryInfo kCategories[] = {
    {"mpi", "MPI calls", Activity::kMpi, Paradigm::kMpi, true},
    {"gloo", "Gloo collectives", Activity::kMpi, Paradigm::kUser, true},
    {"nccl", "NCCL", Activity::kNccl, Paradigm::kCuda},
    {"kernel", "Kernels", Activity::kKernel, Paradigm::kCuda},
    {"memcpy", "Copies", Activity::kCopy, Paradigm::kCuda},
    {"memset", "Memory fills", Activity::kCopy, Paradigm::kCuda},
    {"cuda_api", "CUDA calls", Activity::kCuda, Paradigm::kCuda},
    // These lie inside the CUDA calls that wait, which are what counts.
    {"sync", "Waits for GPUs", Activity::kOther, Paradigm::kCuda},
    {"driver", "CUDA driver delays", Activity::kCuda, Paradigm::kCuda, false, true},
    {"memory", "GPU allocations", Activity::kOther, Paradigm::kCuda},
    {"nvtx", "NVTX ranges", Activity::kRange},
    {"pytorch", "PyTorch ranges", Activity::kRange},
    {"io", "Long I/O calls"},
    {"openmp", "Long OpenMP regions"},
    {"operator", "PyTorch operators"},
    {"python", "Python functions"},
    {"overhead", "Profiling overhead", Activity::kOther, Paradigm::kProfiler, true, true},
    {"metric", "Metrics", Activity::kOther, Paradigm::kUser, true},
    {"function", "Functions"},
    {"source", "Source files"},
    {"file", "Files"},
};
using Category = Term<kCategories>;

// A category that this release does not know counts as nothing in particular.
inline CategoryInfo describe_category(std::string_view key) {
  const auto known = Category::parse(key);
  return known ? kCategories[known->index()] : CategoryInfo{key, key};
}

// A kernel that communicates counts as NCCL does, whichever library it is from.
inline Activity activity_of(std::string_view category, std::string_view text,
                            std::string_view domain) {
  const Activity activity = describe_category(category).activity;
  const bool communicates = activity == Activity::kKernel &&
                            (text.starts_with("nccl") || domain == kCommunicationDomain ||
                             holds_any<std::string_view>(text, kCommunicationKernels));
  return communicates ? Activity::kNccl : activity;
}

}  // namespace rankscope
