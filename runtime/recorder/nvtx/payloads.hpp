// NVTX's payload extension. A payload may point into the caller's stack, so the few entries that
// the profile has columns for are read during the call.
#pragma once

#include <string_view>

#include "runtime/recorder/nvtx/abi.hpp"
#include "runtime/recorder/nvtx/registry.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::recorder::nvtx {

// Each gives the schema's id.
std::uint64_t register_schema(Domain domain, const abi::SchemaAttributes* attributes);
std::uint64_t register_enum(Domain domain, const abi::EnumAttributes* attributes);

// Overwrites what the payloads hold, and leaves the rest.
void read_payloads(Domain domain, const abi::Payload* payloads, std::size_t count,
                   wire::NvtxDetails& details, std::string_view& message);

}  // namespace rankscope::recorder::nvtx
