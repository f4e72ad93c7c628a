#include "runtime/import/input.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include <exception>
#include <memory>
#include <vector>

#include "runtime/os/file.hpp"

namespace rankscope::importing {
namespace {

constexpr std::size_t kBlockBytes = 256 << 10, kStartBytes = 256;
constexpr int kDeepestArchive = 3;

class Archive {
 public:
  explicit Archive(Read source) : source_(std::move(source)) {
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
          archive_read_support_filter_xz, archive_read_support_filter_zstd,
          archive_read_support_format_tar, archive_read_support_format_zip_streamable,
          archive_read_support_format_empty, archive_read_support_format_raw}) {
      support(archive_.get());
    }
    check(archive_read_open(archive_.get(), this, nullptr, fill, nullptr));
  }

  // Null at the end.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    return check(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF ? nullptr : entry;
  }
  std::size_t read(char* buffer, std::size_t bytes) {
    const la_ssize_t count = archive_read_data(archive_.get(), buffer, bytes);
    return check(count < 0 ? ARCHIVE_FATAL : count);
  }
  [[nodiscard]] bool has_members() const {
    const int format = archive_format(archive_.get());
    return format != ARCHIVE_FORMAT_RAW && format != ARCHIVE_FORMAT_EMPTY;
  }
  [[nodiscard]] bool is_compressed() const { return archive_filter_count(archive_.get()) > 1; }

 private:
  // An exception must not pass through the library.
  static la_ssize_t fill(archive* /*archive*/, void* data, const void** block) {
    auto& self = *static_cast<Archive*>(data);
    try {
      *block = self.block_.data();
      return static_cast<la_ssize_t>(self.source_(self.block_.data(), self.block_.size()));
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  }

  la_ssize_t check(la_ssize_t result) {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= ARCHIVE_WARN) return result;
    const char* cause = archive_error_string(archive_.get());
    throw std::runtime_error(std::string("it is cut short or damaged: ") +
                             (cause != nullptr ? cause : "it cannot be unpacked"));
  }

  Read source_;
  std::vector<char> block_ = std::vector<char>(kBlockBytes);
  std::exception_ptr failure_;
  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(),
                                                                  archive_read_free};
};

// Its message has the file's name already.
struct Named : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void look_at_start(Input& input, Archive& archive, bool is_empty) {
  input.start.resize(is_empty ? 0 : kStartBytes);
  std::size_t filled = 0;
  for (std::size_t count = 1; count > 0 && filled < input.start.size(); filled += count)
    count = archive.read(&input.start[filled], input.start.size() - filled);
  input.start.resize(filled);
  input.read = [&archive, is_empty, rest = input.start](char* buffer, std::size_t bytes) mutable {
    if (rest.empty()) return is_empty ? 0 : archive.read(buffer, bytes);
    const std::size_t count = rest.copy(buffer, bytes);
    rest.erase(0, count);
    return count;
  };
}

void unpack(Input input, const std::function<void(Input&)>& use, int depth) {
  try {
    Archive archive(input.read);
    archive_entry* entry = archive.next();
    if (!archive.has_members()) {
      if (archive.is_compressed()) input.path.clear();
      look_at_start(input, archive, entry == nullptr);
      return use(input);
    }
    if (depth == kDeepestArchive) throw std::runtime_error("it holds archives within archives");
    for (; entry != nullptr; entry = archive.next()) {
      const char* member = archive_entry_pathname(entry);
      // A hard link repeats a member. Names that start with a dot are an editor's, or macOS's.
      if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr ||
          (member != nullptr &&
           std::filesystem::path(member).filename().string().starts_with('.'))) {
        continue;
      }
      unpack({.name = input.name + "/" + (member != nullptr ? member : "?"),
              .is_member = true,
              .read = [&](char* buffer, std::size_t bytes) { return archive.read(buffer, bytes); }},
             use, depth + 1);
    }
  } catch (const Named&) {
    throw;
  } catch (const std::exception& error) {
    throw Named("cannot import " + input.name + ": " + error.what());
  }
}

}  // namespace

void for_each_input(const std::filesystem::path& path, const std::function<void(Input&)>& use,
                    const std::function<void(std::size_t)>& advance) {
  const os::UniqueFd file = os::open_file(path, O_RDONLY);
  if (!file) os::throw_errno("cannot import " + path.string());
  const Read from_disk = [&](char* buffer, std::size_t bytes) {
    const ssize_t count = read(file.get(), buffer, bytes);
    advance(std::max<ssize_t>(count, 0));
    if (count < 0) os::throw_errno("it cannot be read");
    return static_cast<std::size_t>(count);
  };
  unpack({.name = path, .path = is_regular_file(path) ? path : "", .read = from_disk}, use, 0);
}

}  // namespace rankscope::importing
