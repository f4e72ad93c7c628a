#include "runtime/spool/reader.hpp"
#include "runtime/os/text.hpp"

#include <map>

#include "runtime/spool/archive.hpp"
#include "runtime/spool/block.hpp"

namespace rankscope::spool {
namespace {

constexpr std::size_t kMaxCatalogBytes = std::size_t{1} << 30;
constexpr std::uint32_t kMaxPackedBytes = 4 * codec::kStreamBytes;
constexpr std::int64_t kMaxRows = std::int64_t{1} << 48;

Checkpoint parse_checkpoint(std::string_view bytes, const std::string& path) {
  if (!bytes.starts_with(kCatalogMagic)) throw Damaged("it does not begin as a catalog does");
  bytes.remove_prefix(kCatalogMagic.size());
  const auto version = unpack<std::uint32_t>(bytes.substr(0, sizeof kVersion));
  if (version == 0) throw Damaged("it has no version");
  if (version > kVersion) {
    throw std::runtime_error(path + " is in part format " + std::to_string(version) +
                             ", and this rankscope reads up to " + std::to_string(kVersion) +
                             ": use a newer release");
  }
  bytes.remove_prefix(sizeof kVersion);
  Checkpoint checkpoint;
  checkpoint.rows_written = unpack<decltype(checkpoint.rows_written)>(take_frame(bytes, 1024));
  for (const std::int64_t rows : checkpoint.rows_written) {
    if (rows < 0 || rows > kMaxRows) throw Damaged("its count of rows is impossible");
  }
  checkpoint.catalog = unpack<Catalog>(take_frame(bytes, kMaxCatalogBytes));
  return checkpoint;
}

}  // namespace

Checkpoint read_checkpoint(const std::filesystem::path& folder) {
  const std::string path = folder / kCatalogFile;
  const File file = File::open(path);
  try {
    const auto size = static_cast<std::size_t>(file.size());
    return parse_checkpoint(file.read(0, std::min(size, kMaxCatalogBytes)), path);
  } catch (const Damaged& damage) {
    throw Damaged(path + " is damaged: " + damage.what());
  }
}

std::int64_t Survey::missing(std::int64_t rows_written, bool forgetting) const {
  if (forgetting && known_rows == 0) return 0;
  return std::max(rows_written, known_rows) - (forgetting ? first_row : 0) - rows;
}

Blocks::Blocks(const std::filesystem::path& folder, std::uint32_t stream) : stream_(stream) {
  const std::string_view prefix = kSegmentPrefixes.at(stream);
  std::map<std::uint64_t, std::filesystem::path, std::greater<>> by_number;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || !entry.is_regular_file()) continue;
    if (const auto number = os::to_integer<std::uint64_t>(name.substr(prefix.size())))
      by_number[*number] = entry.path();
  }
  for (const auto& [number, path] : by_number) segments_.push_back(path);
}

bool Blocks::next() {
  while (!file_ || !next_in_segment()) {
    file_.reset();
    if (segments_.empty()) return false;
    file_ = File::open(segments_.back());
    segments_.pop_back();
    file_bytes_ = file_->size();
    block_end_ = 0;
  }
  return true;
}

bool Blocks::next_in_segment() {
  const std::string bytes = file_->read(block_end_, sizeof header_);
  if (bytes.size() < sizeof header_) return false;
  std::memcpy(&header_, bytes.data(), sizeof header_);
  const bool sound = header_.checksum == header_.expected_checksum() && header_.version > 0 &&
                     header_.version <= kVersion && header_.stream == stream_ && header_.rows > 0 &&
                     header_.rows <= kMaxBlockRows && header_.packed_bytes <= kMaxPackedBytes &&
                     header_.rows_before >= survey_.known_rows && header_.rows_before < kMaxRows;
  if (!sound) return false;
  if (survey_.known_rows == 0) survey_.first_row = header_.rows_before;
  if (header_.rows_before > survey_.known_rows) survey_.resumes_ns = header_.latest_ns;
  survey_.known_rows = header_.rows_before + header_.rows;
  block_end_ += std::ssize(bytes) + header_.packed_bytes;
  if (block_end_ > file_bytes_) return false;
  survey_.rows += header_.rows;
  survey_.latest_ns = std::max(survey_.latest_ns, header_.latest_ns);
  return true;
}

template <typename Row>
void Blocks::read(std::vector<Row>& rows) const {
  try {
    unpack_block(file_->read(block_end_ - header_.packed_bytes, header_.packed_bytes), rows);
    if (rows.size() != header_.rows) rows.clear();
  } catch (const Damaged&) {
    rows.clear();
  }
}

template void Blocks::read(std::vector<Event>&) const;
template void Blocks::read(std::vector<Metric>&) const;
template void Blocks::read(std::vector<Sample>&) const;

Survey survey(const std::filesystem::path& folder, std::uint32_t stream) {
  Blocks blocks(folder, stream);
  while (blocks.next()) {
  }
  return blocks.survey();
}

}  // namespace rankscope::spool
