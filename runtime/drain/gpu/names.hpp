#pragma once

#include <string>
#include <string_view>

#include "runtime/spool/catalog.hpp"
#include "runtime/wire/gpu_records.hpp"

namespace rankscope::drain {

// A kernel's name demangled, and a call's as the programmer wrote it: without "_ptsz_v7000".
NameRow gpu_name(wire::GpuCategory category, const std::string& text);

// Whether a call of this name is made to put work on a GPU.
bool is_launch(std::string_view call);

// Whether a call of this name only asks or queues, although CUPTI gives it a record of a wait.
bool is_poll(std::string_view call);

// "13.0.1" for 130001, and "12.4" for 22.
std::string cupti_release(std::uint32_t version);

}  // namespace rankscope::drain
