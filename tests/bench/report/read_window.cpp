// read_window FILE FROM_NS TO_NS: prints the events in the window, and the rows read to find them.
#include <cstdio>
#include <string>

#include "rankscope/reader.hpp"

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  auto cursor = rankscope::Reader(argv[1]).scan(
      "timeline", {.from_ns = std::stoll(argv[2]), .to_ns = std::stoll(argv[3])});
  std::size_t events = 0;
  while (const rankscope::Table* batch = cursor.next()) events += batch->rows();
  std::printf("%zu %ld\n", events, cursor.rows_read());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
