#include "runtime/sampling/kernel_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "runtime/os/text.hpp"

namespace rankscope::sampling {
namespace {

bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; }

std::optional<std::string_view> read_from_start(int descriptor, KernelFile::Shape shape) {
  constexpr std::size_t kMinRoom = 8192;
  thread_local std::vector<char> buffer;
  std::size_t size = 0;
  while (true) {
    if (buffer.size() < size + kMinRoom) buffer.resize(2 * (size + kMinRoom));
    const std::size_t room = buffer.size() - size;
    const ssize_t got = pread(descriptor, buffer.data() + size, room, static_cast<off_t>(size));
    if (got < 0) return std::nullopt;
    size += got;
    const bool whole = shape == KernelFile::Shape::kRecord && static_cast<std::size_t>(got) < room;
    if (got == 0 || whole) return std::string_view(buffer.data(), size);
  }
}

}  // namespace

double descriptor_pressure(int newest_descriptor) {
  // The kernel hands out the lowest free number, so every one below it is in use.
  return newest_descriptor / static_cast<double>(sysconf(_SC_OPEN_MAX));
}

std::optional<std::string_view> KernelFile::read() {
  if (kept_) return read_from_start(kept_.get(), shape_);
  os::UniqueFd opened = os::open_file(path_, O_RDONLY);
  if (!opened) return std::nullopt;
  const auto text = read_from_start(opened.get(), shape_);
  if (descriptor_pressure(opened.get()) < 0.5) kept_ = std::move(opened);
  return text;
}

std::optional<std::int64_t> KernelFile::read_number() {
  auto text = read();
  return text ? take_number(*text) : std::nullopt;
}

std::string KernelFile::read_line() {
  std::string_view text = read().value_or("");
  return std::string(take_line(text));
}

std::vector<std::filesystem::path> list_paths(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  for (const std::string& name : os::list_folder(folder)) paths.push_back(folder / name);
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<int> list_threads(int pid) {
  std::vector<int> threads;
  for (const std::string& name : os::list_folder("/proc/" + std::to_string(pid) + "/task")) {
    if (const auto id = os::to_integer<int>(name)) threads.push_back(*id);
  }
  return threads;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view take_word(std::string_view& text) {
  const auto* first = std::find_if_not(text.begin(), text.end(), is_blank);
  const auto* last = std::find_if(first, text.end(), is_blank);
  text = {last, text.end()};
  return {first, last};
}

std::optional<std::int64_t> take_number(std::string_view& text, int base) {
  const std::string_view word = take_word(text);
  std::int64_t number = 0;
  if (std::from_chars(word.begin(), word.end(), number, base).ec != std::errc()) return {};
  return number;
}

void skip_words(std::string_view& text, int count) {
  for (int word = 0; word < count; ++word) take_word(text);
}

std::optional<std::int64_t> number_after(std::string_view text, std::string_view label) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + label.size());
  return take_number(text);
}

}  // namespace rankscope::sampling
