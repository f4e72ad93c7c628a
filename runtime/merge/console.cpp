#include "runtime/merge/console.hpp"

#include <fmt/core.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::merge {
namespace {

constexpr double kSecondsBetweenProgress = 0.5;

}  // namespace

Console::Console(Audience audience) : audience_(audience), spoke_at_(MPI_Wtime()) {
  if (audience == Audience::kAgent) os::write_all(STDOUT_FILENO, "progress 0\n");
}

void Console::begin_stage(double from, double to) {
  from_ = from;
  to_ = to;
}

void Console::progress(double fraction_of_stage) {
  if (MPI_Wtime() < spoke_at_ + kSecondsBetweenProgress) return;
  spoke_at_ = MPI_Wtime();
  const int percent = static_cast<int>(from_ + (to_ - from_) * std::min(fraction_of_stage, 1.0));
  if (audience_ == Audience::kAgent) {
    os::write_all(STDOUT_FILENO, fmt::format("progress {}\n", percent));
  } else if (audience_ == Audience::kPerson && isatty(STDERR_FILENO) != 0) {
    os::write_all(STDERR_FILENO, fmt::format("\rrankscope: merging, {}%", percent));
    on_screen_ = true;
  }
}

void Console::clear() {
  if (std::exchange(on_screen_, false)) os::write_all(STDERR_FILENO, "\r\033[K");
}

void Console::line(std::string_view text) {
  if (audience_ == Audience::kAgent)
    os::write_all(STDOUT_FILENO, "line " + os::printable(text) + "\n");
  if (audience_ == Audience::kPerson) error(text);
}

void Console::error(std::string_view text) {
  clear();
  os::print_message(os::printable(text));
}

}  // namespace rankscope::merge
