#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <fstream>

#include "hdf5io/h5/h5.hpp"
#include "runtime/os/file.hpp"
#include "runtime/records/record.hpp"

namespace rankscope::records {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecordFile = "record.json";
constexpr const char* kProfileFile = "profile.h5";
constexpr std::size_t kLongestFolderName = 255;

[[noreturn]] void fail(std::string_view what, const fs::path& path, int error = errno) {
  throw std::runtime_error(
      fmt::format("cannot {} {}: {}", what, path.string(), std::strerror(error)));
}

// The whole text as a number from 1 up, or 0.
int positive_number(std::string_view text, int base = 10) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc{} && end == text.data() + text.size() && value > 0 ? value : 0;
}

// Any name becomes one visible folder, as in a URL.
std::string folder_name(std::string_view name) {
  std::string encoded;
  for (const unsigned char byte : name) {
    const bool plain = std::isalnum(byte) != 0 || byte >= 0x80 || byte == '-' || byte == '_' ||
                       (byte == '.' && !encoded.empty());
    encoded += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string name_of_folder(std::string_view folder) {
  std::string name;
  for (std::size_t at = 0; at < folder.size(); ++at) {
    const int byte = folder[at] == '%' ? positive_number(folder.substr(at + 1, 2), 16) : 0;
    name += byte > 0 ? static_cast<char>(byte) : folder[at];
    if (byte > 0) at += 2;
  }
  return name;
}

std::vector<std::string> entries(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error == std::errc::permission_denied) fail("read", folder, error.value());
  return names;
}

std::vector<int> numbers_in(const fs::path& folder) {
  std::vector<int> numbers;
  for (const std::string& entry : entries(folder)) {
    if (const int number = positive_number(entry)) numbers.push_back(number);
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

void sync_file(const fs::path& path) {
  const os::UniqueFd file = os::open_file(path, O_RDONLY);
  if (!file || fsync(file.get()) != 0) fail("write", path);
}

void copy_attributes(hid_t from, hid_t to, std::span<const schema::Column> attributes) {
  for (const schema::Column& attribute : attributes) {
    const auto number = h5::read_integer_attribute(from, attribute.name);
    if (number && attribute.type == schema::Type::kInt64) {
      h5::write_attribute(to, attribute.name, *number);
    } else if (number) {
      h5::write_attribute(to, attribute.name, static_cast<std::int32_t>(*number));
    } else if (const auto text = h5::read_text_attribute(from, attribute.name)) {
      h5::write_attribute(to, attribute.name, *text);
    }
  }
}

// Deleting from a copy would not shrink it, so the rest is copied into a new file.
void copy_without_timeline(const fs::path& from, const fs::path& to) {
  const h5::Handle access = h5::file_access();
  const h5::Handle source(H5Fopen(from.c_str(), H5F_ACC_RDONLY, access), "open", from.native());
  h5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "create", to.native());
  h5::Handle copy(H5Fcreate(to.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access), "create", to.native());
  copy_attributes(source, copy, schema::kRootAttributes);
  // H5Ocopy crashes in HDF5 1.10 on a group with this many text attributes.
  if (h5::exists(source, "run")) {
    copy_attributes(h5::require_group(source, "run"), h5::require_group(copy, "run"),
                    schema::kRunAttributes);
  }
  constexpr std::string_view kLeftOut[] = {"timeline", "timeline_index", "windows", "messages",
                                           "samples"};
  H5G_info_t root{};
  h5::check(H5Gget_info(source, &root), "list", from.native());
  for (hsize_t index = 0; index < root.nlinks; ++index) {
    char name[256] = "";
    h5::check(H5Lget_name_by_idx(source, ".", H5_INDEX_NAME, H5_ITER_INC, index, name, sizeof name,
                                 H5P_DEFAULT),
              "list", from.native());
    if (std::find(std::begin(kLeftOut), std::end(kLeftOut), name) != std::end(kLeftOut) ||
        h5::exists(copy, name)) {
      continue;
    }
    h5::check(H5Ocopy(source, name, copy, name, H5P_DEFAULT, H5P_DEFAULT), "copy", name);
  }
  copy.close(to.native());
}

// A hidden folder that is removed unless it has been renamed.
struct Draft {
  explicit Draft(const fs::path& parent) : path(parent / (".saving-" + os::random_token(8))) {
    std::error_code error;
    fs::create_directories(path, error);
    if (error) fail("create", parent, error.value());
  }
  Draft(const Draft&) = delete;
  ~Draft() { os::remove_tree(path); }

  fs::path path;
};

}  // namespace

Reference::Reference(const std::string& text) : name(text) {
  const std::size_t at = text.rfind('@');
  if (at == std::string::npos) return;
  const std::string_view numbers = std::string_view(text).substr(at + 1);
  const std::size_t dash = numbers.find('-');
  const int from = positive_number(numbers.substr(0, dash));
  const int to = dash == std::string::npos ? from : positive_number(numbers.substr(dash + 1));
  if (from == 0 || to == 0) return;
  name.resize(at);
  first = from;
  last = to;
}

Record Store::save(Record record, bool with_timeline) const {
  const std::string folder = folder_name(record.name);
  if (folder.empty() || folder.size() > kLongestFolderName || Reference(record.name).first > 0) {
    throw std::runtime_error(fmt::format("the run's name {}: give another with --name",
                                         folder.empty() ? "is empty"
                                         : folder.size() > kLongestFolderName
                                             ? "is too long"
                                             : "ends like NAME@NUMBER"));
  }
  const fs::path parent = folder_ / folder;
  const Draft draft(parent);
  if (with_timeline) {
    if (!os::copy_file(record.profile, draft.path / kProfileFile))
      fail("copy the profile into", parent);
  } else {
    copy_without_timeline(record.profile, draft.path / kProfileFile);
  }
  record.profile = kProfileFile;
  std::ofstream file(draft.path / kRecordFile);
  file << to_json(record);
  file.close();
  if (!file) fail("write a record in", parent);
  sync_file(draft.path / kProfileFile);
  sync_file(draft.path / kRecordFile);

  // Renaming onto another job's record fails, since that folder is not empty.
  const std::vector<int> taken = numbers_in(parent);
  for (record.number = taken.empty() ? 1 : taken.back() + 1;; ++record.number) {
    const fs::path target = parent / std::to_string(record.number);
    record.profile = target / kProfileFile;
    if (rename(draft.path.c_str(), target.c_str()) == 0) return record;
    const int error = errno;
    if (!fs::exists(target)) fail("create", target, error);
  }
}

std::vector<std::string> Store::names() const {
  std::vector<std::string> names;
  for (const std::string& entry : entries(folder_)) {
    const std::string name = name_of_folder(entry);
    if (folder_name(name) == entry && !numbers_in(folder_ / entry).empty()) names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<int> Store::numbers(const Reference& reference) const {
  std::vector<int> numbers = numbers_in(folder_ / folder_name(reference.name));
  if (numbers.empty() || reference.name.empty()) {
    throw std::runtime_error(
        fmt::format("{} holds no record called \"{}\"", folder_.string(), reference.name));
  }
  const std::string range = fmt::format("{} to {}", numbers.front(), numbers.back());
  std::erase_if(numbers, [&](int number) {
    return reference.first > 0 && (number < reference.first || number > reference.last);
  });
  if (numbers.empty()) {
    throw std::runtime_error(
        fmt::format("the records of \"{}\" are numbered from {}, and none has the number asked for",
                    reference.name, range));
  }
  return numbers;
}

Record Store::load(const std::string& name, int number) const {
  const fs::path folder = folder_ / folder_name(name) / std::to_string(number);
  const auto text = os::read_file(folder / kRecordFile);
  if (!text) fail("read", folder / kRecordFile);
  try {
    Record record = record_from_json(*text);
    record.name = name;
    record.number = number;
    record.profile = folder / kProfileFile;
    return record;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("cannot use {}: {}", (folder / kRecordFile).string(), error.what()));
  }
}

}  // namespace rankscope::records
