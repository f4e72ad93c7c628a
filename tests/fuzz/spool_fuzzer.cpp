// libFuzzer target for the spool reader. The first byte picks a layer, since checksums would
// otherwise keep every input from the inner ones.
#include <cstdlib>

#include "runtime/spool/block.hpp"
#include "runtime/spool/reader.hpp"

namespace {

namespace fs = std::filesystem;
namespace spool = rankscope::spool;

struct ScratchPart {
  ScratchPart() {
    std::string name = fs::temp_directory_path() / "rankscope-fuzz-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~ScratchPart() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  fs::path folder;
};

const fs::path& part_with(std::string_view name, std::string_view bytes) {
  static const ScratchPart part;
  spool::File::create(part.folder / name).write(0, bytes);
  return part.folder;
}

std::string two_frames(std::string_view bytes) {
  std::string packed;
  append_frame(packed, bytes.substr(0, bytes.size() / 2), spool::Content::kRepetitive);
  append_frame(packed, bytes.substr(bytes.size() / 2), spool::Content::kNoise);
  return packed;
}

template <typename Row>
void decode_rows(std::string_view bytes) {
  for (spool::Decoder<Row> rows(two_frames(bytes)); !rows.done();) rows.next();
}

void read_segment(std::string bytes) {
  spool::BlockHeader header;
  for (std::size_t at = 0; at + sizeof header <= bytes.size();
       at += sizeof header + header.packed_bytes) {
    std::memcpy(&header, &bytes[at], sizeof header);
    header.checksum = header.expected_checksum();
    std::memcpy(&bytes[at], &header, sizeof header);
  }
  spool::Blocks blocks(part_with("events.0", bytes), spool::Layout<spool::Event>::kStream);
  for (std::vector<spool::Event> rows; blocks.next();) {
    blocks.read(rows);
    if (!rows.empty() && rows.size() != blocks.header().rows) std::abort();
  }
  if (blocks.survey().missing(0, false) < 0 || blocks.survey().missing(0, true) < 0) std::abort();
}

void round_trip_catalog(std::string_view bytes) {
  const std::string encoded = spool::pack(spool::unpack<spool::Catalog>(bytes));
  if (spool::pack(spool::unpack<spool::Catalog>(encoded)) != encoded) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const std::string_view bytes(reinterpret_cast<const char*>(data) + 1, size - 1);
  const int layer = data[0] % 7;
  try {
    if (layer == 0) spool::read_checkpoint(part_with(spool::kCatalogFile, bytes));
    if (layer == 1) read_segment(std::string(bytes));
    if (layer == 2) round_trip_catalog(bytes);
    if (layer == 3) decode_rows<spool::Event>(bytes);
    if (layer == 4) decode_rows<spool::Metric>(bytes);
    if (layer == 5) decode_rows<spool::Sample>(bytes);
    if (std::vector<spool::Event> rows(3); layer == 6)
      unpack_strands(bytes, rows, spool::kMaxBlockRows);
  } catch (const std::runtime_error&) {
    // Refusing is the right answer to most inputs.
  }
  return 0;
}
