// Output that appears whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

namespace rankscope::exporting {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

// A private folder inside `parent`, which is made if missing. It goes with all that it holds.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A file written aside and renamed by commit(). "-", pipes and devices are written directly.
class OutputFile {
 public:
  // Refuses to replace `profile`, the file being read.
  OutputFile(const std::string& path, const std::string& profile);

  // Append here, and call drain() now and then.
  std::string& buffer() { return buffer_; }
  void drain() {
    if (buffer_.size() >= kBufferBytes) flush();
  }
  void commit();

 private:
  static constexpr std::size_t kBufferBytes = std::size_t{1} << 20;

  void flush();
  [[noreturn]] void fail() const;

  std::string name_;
  std::filesystem::path target_;
  std::unique_ptr<ScratchFolder> scratch_;
  FileHandle file_;
  std::string buffer_;
};

}  // namespace rankscope::exporting
