// make_part FOLDER: feeds the real spool writer with what tests/support/parts.py sends. Each record
// is a letter and a length, 8 bytes each, and then rows as they lie in memory, or a catalog.
#include <cstdio>
#include <vector>

#include "runtime/spool/format.hpp"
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

}  // namespace

int main(int count, char** words) try {
  if (count != 2) return 2;
  spool::Writer writer(words[1]);
  for (std::uint64_t head[2]; std::fread(head, sizeof head, 1, stdin) == 1;) {
    const auto [letter, bytes] = head;
    if (letter == 'E') append<spool::Event>(writer, bytes);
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
