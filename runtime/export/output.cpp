#include "runtime/export/output.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "hdf5io/h5/h5.hpp"

namespace rankscope::exporting {

namespace fs = std::filesystem;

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
  } else if (h5::is_hdf5_file(path)) {
    // `report --html *.h5` gives one profile as the output of another.
    throw std::runtime_error(
        fmt::format("{} is an HDF5 file, which the output would replace", path));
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

}  // namespace rankscope::exporting
