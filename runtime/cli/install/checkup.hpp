// What `rankscope doctor` prints, a line for each check as it is made.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string_view>

#include "runtime/options/settings.hpp"

namespace rankscope::cli {

class Checkup {
 public:
  void good(std::string_view subject, std::string_view fact) { print("ok", subject, fact, ""); }
  // Something that works less well, or that only some users need.
  void warn(std::string_view subject, std::string_view fact, std::string_view remedy) {
    ++warnings;
    print("warning", subject, fact, remedy);
  }
  void fail(std::string_view subject, std::string_view fact, std::string_view remedy) {
    ++failures;
    print("FAILED", subject, fact, remedy);
  }

  int warnings = 0;
  int failures = 0;

 private:
  static void print(std::string_view verdict, std::string_view subject, std::string_view fact,
                    std::string_view remedy) {
    fmt::print("{:<8}{:<10} {}\n", verdict, subject, fact);
    if (!remedy.empty()) fmt::print("{:<19}fix: {}\n", "", remedy);
    std::fflush(stdout);
  }
};

// Checks the plugin and the parts of Slurm's configuration that affect it. Gives the site's keys,
// or the defaults and the environment's where the plugin is not configured.
options::Settings check_slurm(Checkup& checkup);

}  // namespace rankscope::cli
