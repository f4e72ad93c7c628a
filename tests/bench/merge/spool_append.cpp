// spool_append FOLDER EVENTS: nanoseconds of CPU and bytes of spool for each event of a ping-pong.
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "runtime/spool/reader.hpp"
#include "runtime/spool/writer.hpp"

namespace spool = rankscope::spool;

int main(int count, char** words) {
  if (count != 3) return 2;
  const std::int64_t events = std::atoll(words[2]);
  spool::Writer writer(words[1]);
  spool::Sink& sink = writer;
  spool::Event event{.bytes = 8, .tag = 0, .comm = 0};
  std::uint64_t random = 1;
  const std::clock_t start = std::clock();
  for (std::int64_t number = 0; number < events; ++number) {
    random = random * 6364136223846793005U + 1442695040888963407U;
    const bool sends = number % 2 == 0;
    event.track = static_cast<std::int32_t>(number >> 10 & 1);
    event.peer = 1 - event.track;
    event.name = sends ? 0 : 1;
    event.role = sends ? spool::MessageRole::kSend : spool::MessageRole::kReceive;
    event.start_ns += event.duration_ns + 20 + static_cast<std::int64_t>(random >> 60);
    event.duration_ns = (sends ? 40 : 250) + static_cast<std::int64_t>(random >> 40 & 127);
    event.received_ns = sends ? 0 : event.start_ns + event.duration_ns;
    event.message_index = number / 2;
    sink.append(event);
  }
  writer.checkpoint({});
  const double ns = 1e9 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const auto each = [events](double total) { return total / static_cast<double>(events); };
  std::printf("%f %f\n", each(ns), each(static_cast<double>(writer.bytes())));
  return spool::survey(words[1], spool::Layout<spool::Event>::kStream).rows == events ? 0 : 1;
}
