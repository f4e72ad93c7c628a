#include "hdf5io/export/output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace rankscope::exporting {
namespace {

namespace fs = std::filesystem;

// The length of the printable character that starts `text`, or 0.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if ((next & 0xc0U) != 0x80) return 0;
    code = code << 6U | (next & 0x3fU);
  }
  // Below these lie overlong forms, and the controls U+0080 to U+009F.
  constexpr char32_t kLeast[] = {0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  std::string pattern = parent / ".rankscope-XXXXXX";
  if (!error && mkdtemp(pattern.data()) == nullptr) error.assign(errno, std::generic_category());
  if (error) throw std::system_error(error, "cannot write in " + parent.string());
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

OutputFile::OutputFile(const std::string& path, const std::string& profile) : name_(path) {
  std::error_code missing;
  if (path == "-") {
    name_ = "standard output";
    file_.reset(fdopen(dup(STDOUT_FILENO), "w"));
  } else if (path.empty() || path.ends_with('/')) {
    throw std::runtime_error(fmt::format("the output '{}' does not name a file", path));
  } else if (fs::equivalent(path, profile, missing)) {
    throw std::runtime_error(fmt::format("{} is the profile itself: choose another output", path));
  } else if (fs::exists(path, missing) && !fs::is_regular_file(path, missing)) {
    file_.reset(std::fopen(path.c_str(), "w"));
  } else {
    target_ = fs::weakly_canonical(fs::absolute(path), missing);
    if (missing) throw std::system_error(missing, "cannot write " + name_);
    scratch_ = std::make_unique<ScratchFolder>(target_.parent_path());
    file_.reset(std::fopen((scratch_->path() / target_.filename()).c_str(), "w"));
  }
  if (!file_) fail();
}

void OutputFile::fail() const {
  throw std::system_error(errno, std::generic_category(), "cannot write " + name_);
}

void OutputFile::flush() {
  if (std::fwrite(buffer_.data(), 1, buffer_.size(), file_.get()) != buffer_.size()) fail();
  buffer_.clear();
}

void OutputFile::commit() {
  flush();
  if (std::fclose(file_.release()) != 0) fail();
  if (!scratch_) return;
  if (std::rename((scratch_->path() / target_.filename()).c_str(), target_.c_str()) != 0) fail();
}

std::string printable(std::string_view text, std::string_view keep) {
  std::string result;
  while (!text.empty()) {
    const bool kept = keep.find(text.front()) != std::string_view::npos;
    const std::size_t length = kept ? 1 : printable_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

}  // namespace rankscope::exporting
