// Prints how many events each rank has in a profile, reading it a batch at a time.
#include <cstdio>
#include <map>
#include <rankscope/reader.hpp>

int main(int argc, char** argv) try {
  const rankscope::Reader reader(argc > 1 ? argv[1] : "profile.h5");
  std::map<int, long> events;
  auto cursor = reader.scan("timeline", {.columns = {"rank"}});
  while (const rankscope::Table* batch = cursor.next()) {
    for (const int rank : batch->int32("rank")) ++events[rank];
  }
  for (const auto& [rank, count] : events) std::printf("rank %d: %ld events\n", rank, count);
} catch (const rankscope::ReadError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
