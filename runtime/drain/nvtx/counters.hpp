#pragma once

#include <string_view>

#include "runtime/os/text.hpp"

namespace rankscope::drain {

// PyTorch's emit_nvtx() makes every name distinct, as in "aten::mul, seq = 7, op_id = 9, sizes =
// []". This gives the name alone, and puts the operation's number, or else the sequence, in
// `payload`.
inline std::string_view without_counters(std::string_view name, double& payload) {
  if (name.find(',') == std::string_view::npos) [[likely]] {
    return name;
  }
  std::size_t cut = name.size();
  for (const std::string_view label : {", seq = ", ", op_id = "}) {
    const std::size_t place = name.find(label);
    if (place == std::string_view::npos) continue;
    const std::string_view rest = name.substr(place + label.size());
    const auto number = os::to_integer(rest.substr(0, rest.find(',')));
    if (!number) continue;
    payload = static_cast<double>(*number);
    cut = std::min(cut, place);
  }
  return name.substr(0, cut);
}

}  // namespace rankscope::drain
