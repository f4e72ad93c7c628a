#include "runtime/cli/entry_points.hpp"

int main(int /*count*/, char** words) { rankscope::cli::describe(words[1]); }
