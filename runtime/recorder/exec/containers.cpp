// Follows the application into a container whose image stays as it is.
//
// The way in is LD_AUDIT, not LD_PRELOAD. Images set preloads of their own, which ours must neither
// replace nor yield to, and musl's loader would fail on the recorder but ignores an auditor. The
// first program inside then starts again, with the recorder added to the preloads that it has.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "runtime/recorder/exec/exec.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/self.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::exec {
namespace {

// The link that says that the recorder has not got in yet.
constexpr const char* kMarkerVariable = "RANKSCOPE_CONTAINED";
// Apptainer keeps this folder in memory, so it works for a writable image too.
constexpr const char* kRecorderInApptainer = "/.singularity.d/libs/librankscope.so";
constexpr const char* kSessionInApptainer = "/.rankscope";

bool is_one_of(const char* word, std::initializer_list<const char*> words) {
  for (const char* each : words) {
    if (strcmp(word, each) == 0) return true;
  }
  return false;
}

bool has_argument(char* const* arguments, std::initializer_list<const char*> words) {
  for (; *arguments != nullptr; ++arguments) {
    if (is_one_of(*arguments, words)) return true;
  }
  return false;
}

bool is_this_program(const char* path) {
  struct stat own {};
  struct stat other {};
  return path != nullptr && syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/exe", &own, 0) == 0 &&
         syscall(SYS_newfstatat, AT_FDCWD, path, &other, 0) == 0 && own.st_dev == other.st_dev &&
         own.st_ino == other.st_ino;
}

// A path that leaves the process its name. Null if the loader was run by hand, since it has then
// taken its own arguments away.
const char* own_program(char* const* arguments) {
  if (getauxval(AT_BASE) == 0) return nullptr;
  const auto* started = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  for (const char* path : {started, static_cast<const char*>(arguments[0]), "/proc/self/exe"}) {
    if (is_this_program(path)) return path;
  }
  return nullptr;
}

void take_recorder_from(const char* variable) {
  const char* list = getenv(variable);
  char* const rest = list != nullptr ? static_cast<char*>(malloc(strlen(list) + 1)) : nullptr;
  if (rest == nullptr) return;
  copy_without_recorder(rest, list);
  *rest != '\0' ? setenv(variable, rest, 1) : unsetenv(variable);
  free(rest);
}

bool append_if_set(const char* variable, const char* separator, const char* item) {
  const char* old = getenv(variable);
  if (old == nullptr) return false;
  const std::size_t bytes = strlen(old) + strlen(separator) + strlen(item) + 1;
  char* const value = static_cast<char*>(malloc(bytes));
  if (value == nullptr) return true;
  const bool keeps_old = *old != '\0' && *separator != '\0';
  snprintf(value, bytes, "%s%s%s", keeps_old ? old : "", keeps_old ? separator : "", item);
  setenv(variable, value, 1);
  free(value);
  return true;
}

// Apptainer also reads Singularity's names, and drops one of the two if they differ. With no
// separator, the old value is replaced.
void tell_launcher(bool is_apptainer, const char* suffix, const char* separator, const char* item) {
  char apptainers[64];
  char singularitys[64];
  snprintf(apptainers, sizeof(apptainers), "APPTAINER%s", suffix);
  snprintf(singularitys, sizeof(singularitys), "SINGULARITY%s", suffix);
  const bool is_told = is_apptainer && append_if_set(apptainers, separator, item);
  if (!append_if_set(singularitys, separator, item) && !is_told) {
    setenv(is_apptainer ? apptainers : singularitys, item, 1);
  }
}

// One of Apptainer's switches, by any of its spellings. An argument of the application's that looks
// like one counts too.
bool has_switch(char* const* arguments, std::initializer_list<const char*> names,
                const char* letters, const char* variable) {
  char spelling[64];
  for (const char* prefix : {"APPTAINER_", "SINGULARITY_"}) {
    snprintf(spelling, sizeof(spelling), "%s%s", prefix, variable);
    if (getenv(spelling) != nullptr) return true;
  }
  for (char* const* word = arguments; *word != nullptr; ++word) {
    if ((*word)[0] == '-' && (*word)[1] != '-' && strpbrk(*word, letters) != nullptr) return true;
  }
  return has_argument(arguments, names);
}

// Through its own variables, which count whatever --cleanenv says.
void invite_recorder(bool is_apptainer, char* const* arguments, const Path& marker) {
  const char* folder = session_folder();
  if (strpbrk(recorder_path(), ",:") != nullptr || strpbrk(folder, ",:") != nullptr) return;
  const bool sees_folder = strncmp(folder, "/dev/shm/", 9) == 0 &&
                           !has_switch(arguments, {"--contain"}, "c", "CONTAIN") &&
                           !has_switch(arguments, {"--containall"}, "C", "CONTAINALL") &&
                           !has_switch(arguments, {"--compat"}, "", "COMPAT");
  Path text;
  // It cannot make a mount point in a writable image, and would give up.
  if (!sees_folder && !has_switch(arguments, {"--writable"}, "w", "WRITABLE")) {
    snprintf(text.data(), text.size(), "%s:%s", folder, kSessionInApptainer);
    tell_launcher(is_apptainer, "_BIND", ",", text.data());
    folder = kSessionInApptainer;
  }
  tell_launcher(is_apptainer, "_CONTAINLIBS", ",", recorder_path());
  tell_launcher(is_apptainer, "ENV_LD_AUDIT", ":", kRecorderInApptainer);
  const char* session = getenv(wire::kSessionVariable);
  snprintf(text.data(), text.size(), "%.*s%s", static_cast<int>(strcspn(session, "/")), session,
           folder);
  tell_launcher(is_apptainer, "ENV_RANKSCOPE_SESSION", "", text.data());
  tell_launcher(is_apptainer, "ENV_RANKSCOPE_CONTAINED", "", file_name(marker.data()));
}

bool joins_instance(char* const* arguments) {
  for (; *arguments != nullptr; ++arguments) {
    if (strstr(*arguments, "instance://") == *arguments) return true;
  }
  return false;
}

// The launcher would hand the host's paths on, and the loader inside would complain of them.
void restart_without_recorder(const char* program, char** arguments) {
  take_recorder_from("LD_PRELOAD");
  for (const wire::Injection& injection : wire::kInjections) take_recorder_from(injection.variable);
  unsetenv(wire::kSessionVariable);
  syscall(SYS_execve, program, arguments, environ);
}

void restart_inside(char** arguments) {
  const char* program = own_program(arguments);
  if (program == nullptr) return;
  take_recorder_from("LD_AUDIT");
  for (const auto& [variable, source] : wire::kInjections) {
    take_recorder_from(variable);
    if (tracing(source)) setenv(variable, recorder_path(), 0);
  }
  if (const char* marker = getenv(kMarkerVariable)) unlink(session_path("%s", marker).data());
  unsetenv(kMarkerVariable);
  execv(program, arguments);  // The recorder's own, which adds the preload.
}

}  // namespace

bool is_container_launcher(const char* name) {
  return is_one_of(name, {"apptainer", "singularity", "docker", "podman", "nerdctl", "shifter",
                          "sarus", "enroot-nsenter"});
}

void follow_into_container(char** arguments) {
  const char* auditors = getenv("LD_AUDIT");
  if (auditors != nullptr && strstr(auditors, wire::kRecorderFile) != nullptr) {
    return restart_inside(arguments);
  }
  const char* started = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (started == nullptr || !is_container_launcher(file_name(started))) return;
  char path[PATH_MAX] = "";
  if (readlink("/proc/self/exe", path, sizeof(path) - 1) < 0) return;
  const char* name = file_name(path);
  const char* program = own_program(arguments);
  // A script of that name will start the real one.
  if (!is_container_launcher(name) || program == nullptr) return;
  const bool takes_variables = is_one_of(name, {"apptainer", "singularity"});
  if (has_argument(arguments, {"exec", "run", "shell", "test"})) {
    const Path marker = mark_unrecorded(wire::kContainedPrefix, name, environ);
    if (takes_variables && !joins_instance(arguments))
      invite_recorder(name[0] == 'a', arguments, marker);
  }
  if (takes_variables) restart_without_recorder(program, arguments);
}

// An auditor must have this. It is reached only if the program could not be started again.
extern "C" [[gnu::visibility("default")]] unsigned la_version(unsigned version) { return version; }

}  // namespace rankscope::recorder::exec
