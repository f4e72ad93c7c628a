// Owned HDF5 handles and checked calls, for the reader and the writer. All text that they write
// or read is made valid UTF-8.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "rankscope/schema.hpp"

namespace rankscope::h5 {

// "cannot OPERATION OBJECT: CAUSE", on one line.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Stops HDF5 printing its error stack. Call it before any other HDF5 call.
void silence_errors();

// False also for a file that is missing or cannot be read.
bool is_hdf5_file(const std::string& path);

// Throws Error, with the innermost cause on HDF5's error stack.
[[noreturn]] void fail(std::string_view operation, std::string_view object);

// Gives the result of an HDF5 call, or throws if it is negative.
template <typename Result>
Result check(Result result, std::string_view operation, std::string_view object = {}) {
  if (result < 0) fail(operation, object);
  return result;
}

// Owns any kind of HDF5 identifier, and converts to it.
class Handle {
 public:
  Handle() = default;
  // Takes the result of a call that opens or creates something, and throws if that failed.
  Handle(hid_t id, std::string_view operation, std::string_view object = {})
      : id_(check(id, operation, object)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (valid()) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }
  [[nodiscard]] bool valid() const { return id_ >= 0; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }
  // Closing a file or dataset writes to it, so a writer calls this to hear of failure.
  void close(std::string_view object);

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// File access properties with locking off, since parallel file systems often refuse locks.
Handle file_access();
// The type of int32_t, int64_t, double or a UTF-8 `const char*` in memory; also fit for the file.
Handle type_of(schema::Type type);
// A one-dimensional space.
Handle space_of(hsize_t rows);
// The dataset's space, with `count` rows from `first` selected. `count` may be 0.
Handle select_rows(hid_t dataset, hsize_t first, hsize_t count);

bool exists(hid_t location, std::string_view path);
// Opens the group, creating it and its parents where missing.
Handle require_group(hid_t location, std::string_view path);

// These replace an attribute of the same name. Text is variable-length UTF-8.
void write_attribute(hid_t object, std::string_view name, std::int32_t value);
void write_attribute(hid_t object, std::string_view name, std::int64_t value);
void write_attribute(hid_t object, std::string_view name, std::string_view text);
std::optional<std::int64_t> read_integer_attribute(hid_t object, std::string_view name);
std::optional<std::string> read_text_attribute(hid_t object, std::string_view name);

// Creates a column's dataset in its table's group. With `chunk_rows` above 0 it is chunked, with
// shuffle, deflate and fletcher32 (text is never filtered).
Handle create_column(hid_t table, const schema::Column& column, hsize_t rows,
                     hsize_t chunk_rows = 0);
// Adds `description` and `unit`. They are variable-length text, which parallel HDF5 cannot write.
void describe_column(hid_t dataset, const schema::Column& column);

// `values` points to `count` values of the type, which is not kText.
void write_rows(hid_t dataset, schema::Type type, hsize_t first, hsize_t count, const void* values,
                hid_t transfer = H5P_DEFAULT);
void read_rows(hid_t dataset, schema::Type type, hsize_t first, hsize_t count, void* values);
void write_text_rows(hid_t dataset, hsize_t first, std::span<const std::string> values);
void read_text_rows(hid_t dataset, hsize_t first, std::span<std::string> values);

}  // namespace rankscope::h5
