// The names that a PyTorch program's ranges and collectives get.
#pragma once

#include "hdf5io/vocabulary/mpi_calls.hpp"
#include "hdf5io/vocabulary/run.hpp"

namespace rankscope {

// The domain of the ranges that rankscope infers. The program's own have none.
inline constexpr std::string_view kTrainingDomain = "PyTorch";

inline constexpr Word kTrainingPhases[] = {
    {"step", "From one batch to the first batch after an optimizer has run"},
    {"evaluation", "Batches that lead to no backward pass"},
    {"data", "Waiting for a `DataLoader`'s next batch"},
    {"forward",
     "DDP's or FSDP's forward pass; for a plain module, from the batch to the backward pass"},
    {"backward", "`backward()` or `autograd.grad()`"},
    {"optimizer", "An optimizer's `step()`"},
    {"checkpoint", "From `torch.save` until the next of these phases, or the next collective"},
    {"compile", "`torch.compile` at work"},
};
using TrainingPhase = Term<kTrainingPhases>;

struct GlooCallInfo {
  std::string_view key;
  std::string_view like;  // the MPI collective whose members depend on each other in the same way
};

// The recorder sends a row's number. It does not learn a root, so those with one are like a scan:
// only the times tell who waited.
inline constexpr GlooCallInfo kGlooCalls[] = {
    {"gloo:all_reduce", "Allreduce"}, {"gloo:all_gather", "Allgather"},
    {"gloo:all_to_all", "Alltoall"},  {"gloo:barrier", "Barrier"},
    {"gloo:broadcast", "Scan"},       {"gloo:reduce", "Scan"},
    {"gloo:gather", "Scan"},          {"gloo:scatter", "Scan"},
};
using GlooCall = Term<kGlooCalls>;

inline constexpr std::string_view kGlooWait = "gloo:wait";
// The domain of a collective that its caller does not wait for at once.
inline constexpr std::string_view kGlooAsync = "async";

inline MpiCall classify_gloo(std::string_view name, std::string_view domain) {
  if (name == kGlooWait) return {"wait", "Waitall"};
  const auto call = GlooCall::parse(name);
  return call ? MpiCall{"collective", (*call)->like, domain == kGlooAsync} : MpiCall();
}

}  // namespace rankscope
