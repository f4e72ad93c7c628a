// What NCCL's calls do, and which other kernels communicate.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "hdf5io/vocabulary/term.hpp"

namespace rankscope {

struct NcclRoleInfo {
  enum Kind : std::uint8_t { kNoData, kCollective, kRooted, kTransfer };

  std::string_view key;
  Kind kind = kNoData;
  // These two follow nccl-tests. NCCL gives one rank's share of some sizes, and the bus carries the
  // data `passes` times, less each rank's own share.
  bool size_is_a_share = false;
  int passes = 0;

  [[nodiscard]] constexpr bool is_collective() const {
    return kind == kCollective || kind == kRooted;
  }
};

// A key is the start of a call's name, in lower case and without "nccl" or punctuation.
inline constexpr NcclRoleInfo kNcclRoles[] = {
    {"allreduce", NcclRoleInfo::kCollective, false, 2},
    {"reducescatter", NcclRoleInfo::kCollective, true, 1},
    {"allgather", NcclRoleInfo::kCollective, true, 1},
    {"alltoall", NcclRoleInfo::kCollective, true, 1},
    {"barrier", NcclRoleInfo::kCollective},
    {"coalesced", NcclRoleInfo::kRooted},
    {"broadcast", NcclRoleInfo::kRooted},
    {"bcast", NcclRoleInfo::kRooted},
    {"reduce", NcclRoleInfo::kRooted},
    {"gather", NcclRoleInfo::kRooted, true, 1},
    {"scatter", NcclRoleInfo::kRooted, true, 1},
    {"send", NcclRoleInfo::kTransfer},
    {"recv", NcclRoleInfo::kTransfer},
    {"groupstart"},
    {"groupend"},
    {"groupsimulateend"},
    {"commsplit"},
    {"commshrink"},
    {"other"},
};
using NcclRole = Term<kNcclRoles>;

// Takes NCCL's own names, such as ncclAllReduce, and PyTorch's, such as nccl:_all_gather_base.
NcclRole classify_nccl(std::string_view name);

// A kernel communicates if its name starts with "nccl", or holds one of these.
inline constexpr std::string_view kCommunicationKernels[] = {
    "::internode::",            // DeepEP
    "::internode_ll::",         // DeepEP
    "::intranode::",            // DeepEP
    "multimem_all_",            // PyTorch's symmetric memory
    "one_shot_all_reduce",      // PyTorch's symmetric memory
    "two_shot_all_reduce",      // PyTorch's symmetric memory
    "cross_device_reduce_",     // vLLM, SGLang
    "ShotAllReduceKernel",      // TensorRT-LLM
    "allreduce_fusion_kernel",  // TensorRT-LLM, FlashInfer
    "userbuffers_",             // Transformer Engine
    "nvshmem",
    "mscclKernel",
};

// The `domain` of a kernel that the option comm-kernels chose.
inline constexpr std::string_view kCommunicationDomain = "communication";

template <typename Text>
bool holds_any(std::string_view name, std::span<const Text> patterns) {
  for (const Text& pattern : patterns) {
    if (name.find(pattern) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace rankscope
