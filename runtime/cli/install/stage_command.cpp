// `rankscope stage`: a copy of the runtime that needs nothing from a container but /bin/sh.
//
//   entrypoint, ready              written first and last
//   bin/, lib/rankscope/           as installed, but each program is a script that starts...
//   lib/rankscope/ld.so            ...this loader, on...
//   lib/rankscope/programs/        ...the real program, with...
//   lib/rankscope/libraries/       ...these, the C library included.
//
// The application never sees those libraries: the recorder uses the container's own C library.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "runtime/cli/command.hpp"
#include "runtime/cli/install/programs.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/paths.hpp"

namespace rankscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrivate = "lib/rankscope";
constexpr const char* kLibraries = "lib/rankscope/libraries";
constexpr const char* kMarker = "ready";

// Writers talk through UCX, and these would only add their large libraries.
constexpr std::array<std::string_view, 4> kUnusedModules = {"_ofi", "_psm", "_openib",
                                                            "libompi_dbg"};

// Libraries that the container offers, such as NVML, may ask for these parts of the C library,
// which must be of the same release as the rest.
constexpr std::array kLibcParts = {"libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"};

constexpr std::string_view kScript = R"(#!/bin/sh
# Starts a staged program with its own loader and libraries.
self=$0
[ ! -L "$self" ] || self=$(readlink -f "$self")
case $self in /*) ;; *) self=$PWD/$self ;; esac
private=${{self%/*}}{to_private}
libraries=$private/libraries
{variables}exec "$private/ld.so" --library-path "$libraries" "$private/programs/{name}" "$@"
)";

// Not for bin/rankscope, whose environment the application inherits.
constexpr std::string_view kVariables = R"(export HWLOC_PLUGINS_PATH=''
export OPAL_SYSCONFDIR="$libraries" OPAL_PKGDATADIR="$libraries/openmpi"
export PMIX_SYSCONFDIR="$libraries" PMIX_PKGDATADIR="$libraries/pmix"
export OMPI_MCA_mca_base_component_path="$libraries/openmpi"
export PMIX_MCA_mca_base_component_path="$libraries/pmix"
)";

class Stage {
 public:
  Stage(fs::path source, fs::path destination)
      : source_(std::move(source)), destination_(std::move(destination)) {}

  std::int64_t write() {
    fs::create_directories(destination_);
    fs::remove(destination_ / kMarker);
    if (is_staged(source_)) {
      copy(source_ / "entrypoint", "entrypoint");
      copy_tree("bin");
      copy_tree(kPrivate);
    } else {
      copy(source_ / "share/rankscope/entrypoint", "entrypoint");
      add_runtime();
      add_modules();
    }
    // Another node may read the folder, so the marker must not reach the disk before the rest.
    syncfs(os::open_file(destination_, O_RDONLY).get());
    write_text(kMarker, "rankscope " RANKSCOPE_VERSION "\n", false);
    return bytes_;
  }

 private:
  // Through a rename, so that a running program keeps its old file and nobody sees half of one.
  // The application's container may run as another user, so everything is readable by all.
  template <typename Fill>
  void place(const fs::path& name, bool executable, const Fill& fill) {
    const fs::path target = destination_ / name;
    const fs::path partial = target.string() + ".partial";
    fs::create_directories(target.parent_path());
    fs::remove(partial);
    fill(partial);
    fs::permissions(partial, static_cast<fs::perms>(executable ? 0755 : 0644));
    bytes_ += static_cast<std::int64_t>(fs::file_size(partial));
    fs::rename(partial, target);
  }

  void copy(const fs::path& file, const fs::path& name) {
    place(name, access(file.c_str(), X_OK) == 0,
          [&](const fs::path& to) { fs::copy_file(file, to); });
  }

  void write_text(const fs::path& name, std::string_view text, bool executable) {
    place(name, executable, [&](const fs::path& to) {
      if (!(std::ofstream(to) << text << std::flush))
        os::throw_errno("cannot write " + to.string());
    });
  }

  void copy_tree(const fs::path& folder) {
    for (const auto& entry : fs::recursive_directory_iterator(source_ / folder)) {
      if (entry.is_regular_file()) copy(entry, entry.path().lexically_relative(source_));
    }
  }

  void add_libraries(const std::map<std::string, fs::path>& libraries) {
    for (const auto& [name, file] : libraries) {
      if (libraries_.emplace(name, file).second) copy(file, fs::path(kLibraries) / name);
    }
  }

  void add_program(const fs::path& name) {
    const bool is_public = name.parent_path() == "bin";
    add_libraries(needed_libraries(source_ / name));
    copy(source_ / name, fs::path(kPrivate) / "programs" / name.filename());
    write_text(name,
               fmt::format(kScript, fmt::arg("to_private", is_public ? "/../lib/rankscope" : ""),
                           fmt::arg("variables", is_public ? "" : kVariables),
                           fmt::arg("name", name.filename().string())),
               true);
  }

  void add_runtime() {
    copy(dynamic_loader(), fs::path(kPrivate) / "ld.so");
    add_program("bin/rankscope");
    for (const std::string& name : os::list_folder(source_ / kPrivate)) {
      const fs::path file = fs::path(kPrivate) / name;
      if (name == "rankscope-import") continue;  // Its libraries are large, and no job needs it.
      if (name.starts_with("rankscope-") && !file.has_extension()) {
        add_program(file);
      } else if (fs::is_regular_file(source_ / file) && !name.starts_with("spank_")) {
        copy(source_ / file, file);
      }
    }
    const fs::path libc_folder = libraries_.at("libc.so.6").parent_path();
    for (const char* name : kLibcParts) {
      if (fs::exists(libc_folder / name)) add_libraries({{name, libc_folder / name}});
    }
  }

  // Copies the modules that can load here, and the help texts that their errors are made of.
  void add_module_folder(const fs::path& folder, const fs::path& name) {
    for (const std::string& file : os::list_folder(folder)) {
      const bool is_module = file.ends_with(".so") || file.ends_with(".so.0");
      const auto in_name = [&](std::string_view part) { return file.find(part) != file.npos; };
      if (std::ranges::any_of(kUnusedModules, in_name)) continue;
      if (!is_module && !file.starts_with("help-")) continue;
      std::map<std::string, fs::path> needed;
      try {
        if (is_module) needed = needed_libraries(folder / file);
      } catch (const std::runtime_error& error) {
        os::print_message(fmt::format("left out a module that cannot load: {}", error.what()));
        continue;
      }
      add_libraries(needed);
      copy(folder / file, kLibraries / name / file);
    }
  }

  void add_modules() {
    const fs::path openmpi = RANKSCOPE_OPENMPI_LIBDIR;
    const fs::path pmix = RANKSCOPE_PMIX_LIBDIR;
    for (const fs::path& folder : {openmpi / "openmpi", openmpi / "openmpi3",
                                   fs::path(RANKSCOPE_OPENMPI_PREFIX) / "share/openmpi"}) {
      add_module_folder(folder, "openmpi");
    }
    add_module_folder(pmix / "pmix", "pmix");
    add_module_folder(pmix / "../share/pmix", "pmix");
    // UCX looks for its modules beside its own library.
    if (const auto ucx = libraries_.find("libucs.so.0"); ucx != libraries_.end()) {
      add_module_folder(fs::canonical(ucx->second).parent_path() / "ucx", "ucx");
    }
  }

  fs::path source_;
  fs::path destination_;
  std::map<std::string, fs::path> libraries_;
  std::int64_t bytes_ = 0;
};

int stage(const std::string& folder) {
  if (folder.empty()) throw std::runtime_error("DIR cannot be empty");
  const fs::path source = os::install_root();
  const fs::path destination = fs::weakly_canonical(fs::absolute(folder));
  if (destination == source ||
      (fs::exists(destination / "bin/rankscope") && !is_staged(destination))) {
    throw std::runtime_error(folder + " holds an installation of rankscope; choose another folder");
  }
  umask(022);
  try {
    const std::int64_t bytes = Stage(source, destination).write();
    os::print_message(fmt::format("staged {} in {}; run {}/entrypoint COMMAND",
                                  os::format_bytes(bytes), folder, destination.string()));
  } catch (const fs::filesystem_error& error) {
    throw std::runtime_error(fmt::format("cannot stage in {}: {}: {}", folder,
                                         error.path1().string(), error.code().message()));
  }
  return kExitOk;
}

}  // namespace

void add_stage(CLI::App& parent) {
  auto [app, folder] = add_command(
      parent, "stage", "Copy a self-contained, movable runtime to a folder, for containers", stage);
  app.add_option("DIR", folder, "A volume that the container mounts")->required();
}

}  // namespace rankscope::cli
