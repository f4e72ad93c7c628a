#include "hdf5io/h5/h5.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/os/text.hpp"

namespace rankscope::h5 {
namespace {

constexpr unsigned kDeflateLevel = 1;

// HDF5 wraps the system's message in a long list of the call's arguments.
std::string shorten_cause(std::string cause) {
  constexpr std::string_view kMarker = "error message = '";
  if (const std::size_t marker = cause.find(kMarker); marker != std::string::npos) {
    const std::size_t start = marker + kMarker.size();
    cause = cause.substr(start, cause.find('\'', start) - start);
  }
  // It may quote bytes of a damaged file.
  std::replace_if(
      cause.begin(), cause.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, ' ');
  return cause;
}

std::string innermost_cause() {
  std::string cause;
  const H5E_walk2_t keep_first = [](unsigned, const H5E_error2_t* error, void* text) -> herr_t {
    auto& kept = *static_cast<std::string*>(text);
    if (kept.empty() && error->desc != nullptr) kept = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  H5Eclear2(H5E_DEFAULT);
  return cause.empty() ? "HDF5 gave no reason" : shorten_cause(cause);
}

// Looking up the name clears the error stack, so the cause is taken first.
void check_transfer(herr_t result, std::string_view operation, hid_t object) {
  if (result >= 0) return;
  const std::string cause = innermost_cause();
  char name[256] = "";
  H5Iget_name(object, name, sizeof name);
  throw Error("cannot " + std::string(operation) + " " + name + ": " + cause);
}

void write_scalar(hid_t object, std::string_view name, schema::Type kind, const void* value) {
  const std::string key(name);
  if (check(H5Aexists(object, key.c_str()), "look for attribute", name) > 0) {
    check(H5Adelete(object, key.c_str()), "replace attribute", name);
  }
  const Handle type = type_of(kind);
  const Handle space(H5Screate(H5S_SCALAR), "create a space for", name);
  const Handle attribute(H5Acreate2(object, key.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT),
                         "create attribute", name);
  check(H5Awrite(attribute, type, value), "write attribute", name);
}

// Invalid unless the attribute is there, with one value of the class.
Handle open_scalar(hid_t object, std::string_view name, H5T_class_t type_class) {
  const std::string key(name);
  if (check(H5Aexists(object, key.c_str()), "look for attribute", name) == 0) return {};
  Handle attribute(H5Aopen(object, key.c_str(), H5P_DEFAULT), "open attribute", name);
  const Handle space(H5Aget_space(attribute), "read attribute", name);
  const Handle type(H5Aget_type(attribute), "read attribute", name);
  if (H5Sget_simple_extent_npoints(space) != 1 || H5Tget_class(type) != type_class) return {};
  return attribute;
}

// Fills `values` through `read(memory type, buffer)`, from text of fixed or variable length.
template <typename Read>
void read_text(hid_t stored_type, std::span<std::string> values, Read read) {
  if (H5Tis_variable_str(stored_type) > 0) {
    const Handle type = type_of(schema::Type::kText);
    check(H5Tset_cset(type, H5Tget_cset(stored_type)), "read text");
    std::vector<char*> pointers(values.size());
    read(type, pointers.data());
    for (std::size_t row = 0; row < values.size(); ++row) {
      values[row] = os::valid_utf8(pointers[row] != nullptr ? pointers[row] : "");
      H5free_memory(pointers[row]);
    }
    return;
  }
  const std::size_t width = H5Tget_size(stored_type);
  std::vector<char> characters(width * values.size());
  read(stored_type, characters.data());
  for (std::size_t row = 0; row < values.size(); ++row) {
    const char* text = characters.data() + row * width;
    values[row] = os::valid_utf8({text, strnlen(text, width)});
  }
}

}  // namespace

void silence_errors() { H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr); }

bool is_hdf5_file(const std::string& path) {
  silence_errors();
  return H5Fis_hdf5(path.c_str()) > 0;
}

void fail(std::string_view operation, std::string_view object) {
  std::string message = "cannot " + std::string(operation);
  if (!object.empty()) message.append(" ").append(object);
  throw Error(message + ": " + innermost_cause());
}

void Handle::close(std::string_view object) {
  if (!valid()) return;
  const bool is_file = H5Iget_type(id_) == H5I_FILE;
  check(is_file ? H5Fclose(release()) : H5Idec_ref(release()), "close", object);
}

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "create file access properties");
#if H5_VERSION_GE(1, 12, 1) || (H5_VERS_MINOR == 10 && H5_VERS_RELEASE >= 7)
  check(H5Pset_file_locking(access, false, true), "turn off file locking");
#endif
  return access;
}

Handle type_of(schema::Type type) {
  const hid_t base = type == schema::Type::kInt32     ? H5T_NATIVE_INT32
                     : type == schema::Type::kInt64   ? H5T_NATIVE_INT64
                     : type == schema::Type::kFloat64 ? H5T_NATIVE_DOUBLE
                                                      : H5T_C_S1;
  Handle copy(H5Tcopy(base), "copy a type");
  if (type == schema::Type::kText) {
    check(H5Tset_size(copy, H5T_VARIABLE), "make a text type");
    check(H5Tset_cset(copy, H5T_CSET_UTF8), "make a text type");
  }
  return copy;
}

Handle space_of(hsize_t rows) { return {H5Screate_simple(1, &rows, nullptr), "create a space"}; }

Handle select_rows(hid_t dataset, hsize_t first, hsize_t count) {
  Handle space(H5Dget_space(dataset), "get a dataset's space");
  check(count == 0 ? H5Sselect_none(space)
                   : H5Sselect_hyperslab(space, H5S_SELECT_SET, &first, nullptr, &count, nullptr),
        "select rows");
  return space;
}

bool exists(hid_t location, std::string_view path) {
  // H5Lexists fails, rather than answers, when a parent is missing.
  for (std::size_t end = path.find('/', 1);; end = path.find('/', end + 1)) {
    const std::string prefix(path.substr(0, end));
    if (check(H5Lexists(location, prefix.c_str(), H5P_DEFAULT), "look for", path) == 0) break;
    if (end == std::string_view::npos) return true;
  }
  return false;
}

Handle require_group(hid_t location, std::string_view path) {
  const std::string name(path);
  if (exists(location, path)) return {H5Gopen2(location, name.c_str(), H5P_DEFAULT), "open", path};
  const Handle links(H5Pcreate(H5P_LINK_CREATE), "create", path);
  check(H5Pset_create_intermediate_group(links, 1), "create", path);
  return {H5Gcreate2(location, name.c_str(), links, H5P_DEFAULT, H5P_DEFAULT), "create", path};
}

void write_attribute(hid_t object, std::string_view name, std::int32_t value) {
  write_scalar(object, name, schema::Type::kInt32, &value);
}

void write_attribute(hid_t object, std::string_view name, std::int64_t value) {
  write_scalar(object, name, schema::Type::kInt64, &value);
}

void write_attribute(hid_t object, std::string_view name, std::string_view text) {
  const std::string valid = os::valid_utf8(text);
  const char* pointer = valid.c_str();
  write_scalar(object, name, schema::Type::kText, &pointer);
}

std::optional<std::int64_t> read_integer_attribute(hid_t object, std::string_view name) {
  const Handle attribute = open_scalar(object, name, H5T_INTEGER);
  if (!attribute.valid()) return std::nullopt;
  std::int64_t value = 0;
  check(H5Aread(attribute, H5T_NATIVE_INT64, &value), "read attribute", name);
  return value;
}

std::optional<std::string> read_text_attribute(hid_t object, std::string_view name) {
  const Handle attribute = open_scalar(object, name, H5T_STRING);
  if (!attribute.valid()) return std::nullopt;
  std::string text;
  read_text(Handle(H5Aget_type(attribute), "read attribute", name), {&text, 1},
            [&](hid_t type, void* buffer) {
              check(H5Aread(attribute, type, buffer), "read attribute", name);
            });
  return text;
}

Handle create_column(hid_t table, const schema::Column& column, hsize_t rows, hsize_t chunk_rows) {
  const std::string name(column.name);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), "create", name);
  if (chunk_rows > 0 && rows > 0 && column.type != schema::Type::kText) {
    const hsize_t chunk = std::min(chunk_rows, rows);
    check(H5Pset_chunk(creation, 1, &chunk), "chunk", name);
    check(H5Pset_shuffle(creation), "shuffle", name);
    check(H5Pset_deflate(creation, kDeflateLevel), "compress", name);
    check(H5Pset_fletcher32(creation), "checksum", name);
  }
  return {H5Dcreate2(table, name.c_str(), type_of(column.type), space_of(rows), H5P_DEFAULT,
                     creation, H5P_DEFAULT),
          "create", name};
}

void describe_column(hid_t dataset, const schema::Column& column) {
  write_attribute(dataset, "description", column.description);
  if (!column.unit.empty()) write_attribute(dataset, "unit", column.unit);
}

void write_rows(hid_t dataset, schema::Type type, hsize_t first, hsize_t count, const void* values,
                hid_t transfer) {
  const std::int64_t nothing = 0;  // HDF5 refuses a null buffer even for no rows
  check_transfer(
      H5Dwrite(dataset, type_of(type), space_of(count), select_rows(dataset, first, count),
               transfer, count == 0 ? &nothing : values),
      "write", dataset);
}

void read_rows(hid_t dataset, schema::Type type, hsize_t first, hsize_t count, void* values) {
  if (count == 0) return;
  check_transfer(H5Dread(dataset, type_of(type), space_of(count),
                         select_rows(dataset, first, count), H5P_DEFAULT, values),
                 "read", dataset);
}

void write_text_rows(hid_t dataset, hsize_t first, std::span<const std::string> values) {
  if (values.empty()) return;
  std::vector<std::string> valid(values.size());
  std::vector<const char*> pointers(values.size());
  for (std::size_t row = 0; row < values.size(); ++row) {
    valid[row] = os::valid_utf8(values[row]);
    pointers[row] = valid[row].c_str();
  }
  write_rows(dataset, schema::Type::kText, first, values.size(), pointers.data());
}

void read_text_rows(hid_t dataset, hsize_t first, std::span<std::string> values) {
  if (values.empty()) return;
  read_text(Handle(H5Dget_type(dataset), "read text"), values, [&](hid_t type, void* buffer) {
    check_transfer(H5Dread(dataset, type, space_of(values.size()),
                           select_rows(dataset, first, values.size()), H5P_DEFAULT, buffer),
                   "read", dataset);
  });
}

}  // namespace rankscope::h5
