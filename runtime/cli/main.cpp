#include "runtime/cli/entry_points.hpp"

int main(int count, char** words) {
  return rankscope::cli::run_command_line({words, words + count});
}
