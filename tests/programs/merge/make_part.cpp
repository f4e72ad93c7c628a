// make_part FOLDER: feeds the real spool writer with what tests/support/parts.py sends. Each record
// is a letter and a length, 8 bytes each, and then rows as they lie in memory, or a catalog.
#include <cstdio>
#include <vector>

#include "runtime/spool/lane.hpp"
#include "runtime/spool/writer.hpp"

namespace spool = rankscope::spool;

namespace {

template <typename Item>
std::vector<Item> read(std::size_t bytes) {
  std::vector<Item> items(bytes / sizeof(Item));
  items.resize(std::fread(items.data(), sizeof(Item), items.size(), stdin));
  return items;
}

template <typename Row>
void append(spool::Writer& writer, std::size_t bytes) {
  for (const Row& row : read<Row>(bytes)) writer.append(row);
}

// The events of a track that share a name must be alike.
void append_series(spool::Lane& lane, std::size_t bytes) {
  using spool::Numbering;
  for (const spool::Event& row : read<spool::Event>(bytes)) {
    const spool::Series series{row, std::uint64_t{1} + 16ULL * row.track + row.name};
    const spool::Occurrence it{row.start_ns,      row.duration_ns, row.bytes,
                               row.message_index, row.received_ns, row.sequence};
    if (row.role == spool::MessageRole::kSend) {
      lane.add<Numbering::kSend>(series, it);
    } else if (row.role == spool::MessageRole::kReceive) {
      lane.add<Numbering::kReceive>(series, it);
    } else {
      lane.add<Numbering::kCollective>(series, it);
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) return 2;
  spool::Writer writer(words[1]);
  for (std::uint64_t head[2]; std::fread(head, sizeof head, 1, stdin) == 1;) {
    const auto [letter, bytes] = head;
    if (letter == 'E') append<spool::Event>(writer, bytes);
    if (letter == 'R') append_series(*writer.lane(0), bytes);
    if (letter == 'M') append<spool::Metric>(writer, bytes);
    if (letter == 'S') append<spool::Sample>(writer, bytes);
    if (letter == 'C')
      writer.checkpoint(spool::unpack<spool::Catalog>({read<char>(bytes).data(), bytes}));
  }
  return writer.failure().empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
