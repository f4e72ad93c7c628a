#include "runtime/merge/writer_group.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <numeric>
#include <thread>

namespace rankscope::merge {
namespace {

// A writer that failed inside an HDF5 collective waits this long for the others to come out of it.
constexpr double kTimeoutSeconds = 5;

class ByteType {
 public:
  explicit ByteType(std::size_t bytes) {
    MPI_Type_contiguous(static_cast<int>(bytes), MPI_BYTE, &type_);
    MPI_Type_commit(&type_);
  }
  ByteType(const ByteType&) = delete;
  ~ByteType() { MPI_Type_free(&type_); }
  operator MPI_Datatype() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

std::vector<int> offsets_of(std::span<const int> counts) {
  std::vector<int> offsets(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
  return offsets;
}

}  // namespace

WriterGroup::WriterGroup(FailureHandler on_failure) : on_failure_(std::move(on_failure)) {
  MPI_Comm_rank(comm_, &me_);
  MPI_Comm_size(comm_, &size_);
}

void WriterGroup::attempt(const std::function<void()>& work) {
  if (!failure_.empty()) return;
  try {
    work();
  } catch (const std::bad_alloc&) {
    failure_ = "the merge ran out of memory";
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

void WriterGroup::agree() {
  int first_failed = failure_.empty() ? size_ : me_;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &first_failed, 1, MPI_INT, MPI_MIN, comm_, &request);
  // Staggered, so that usually one writer speaks before its abort ends the others.
  const double deadline = MPI_Wtime() + kTimeoutSeconds * (1 + static_cast<double>(me_) / size_);
  for (int done = 0; !failure_.empty() && done == 0;) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done == 0 && MPI_Wtime() > deadline) abort(failure_);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (first_failed == size_) return;
  std::string message = first_failed == me_ ? on_failure_.clean_up(failure_) : "";
  broadcast(message, first_failed);
  on_failure_.report(message, first_failed == me_);
  MPI_Barrier(comm_);
  // Destructors and MPI_Finalize would close the HDF5 file, which can hang after a failed write.
  _exit(kFailureStatus);
}

void WriterGroup::abort(const std::string& cause) const {
  on_failure_.report(on_failure_.clean_up(cause), true);
  if (size_ > 1) MPI_Abort(comm_, kFailureStatus);
  _exit(kFailureStatus);
}

void WriterGroup::sum(std::span<std::int64_t> values) const {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_SUM,
                comm_);
}

std::int64_t WriterGroup::sum(std::int64_t value) const {
  sum({&value, 1});
  return value;
}

void WriterGroup::reduce(void* items, std::size_t count, std::size_t item_bytes,
                         MPI_User_function* combine) const {
  MPI_Op operation = MPI_OP_NULL;
  MPI_Op_create(combine, 1, &operation);
  MPI_Allreduce(MPI_IN_PLACE, items, static_cast<int>(count), ByteType(item_bytes), operation,
                comm_);
  MPI_Op_free(&operation);
}

std::size_t WriterGroup::exchange(const void* rows, std::span<const int> counts,
                                  std::size_t row_bytes, void* arrived) const {
  std::vector<int> arriving(size_);
  MPI_Alltoall(counts.data(), 1, MPI_INT, arriving.data(), 1, MPI_INT, comm_);
  const std::vector<int> places = offsets_of(arriving);
  const ByteType row(row_bytes);
  MPI_Alltoallv(rows, counts.data(), offsets_of(counts).data(), row, arrived, arriving.data(),
                places.data(), row, comm_);
  return places.back();
}

void WriterGroup::broadcast(std::string& bytes, int from) const {
  int count = static_cast<int>(bytes.size());
  MPI_Bcast(&count, 1, MPI_INT, from, comm_);
  bytes.resize(count);
  MPI_Bcast(bytes.data(), count, MPI_BYTE, from, comm_);
}

std::vector<std::string> WriterGroup::gather(std::string_view bytes) const {
  const int count = static_cast<int>(bytes.size());
  std::vector<int> counts(leads() ? size_ : 0);
  MPI_Gather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, comm_);
  const std::vector<int> places = offsets_of(counts);
  std::string all(places.back(), '\0');
  MPI_Gatherv(bytes.data(), count, MPI_BYTE, all.data(), counts.data(), places.data(), MPI_BYTE, 0,
              comm_);
  std::vector<std::string> gathered;
  for (std::size_t writer = 0; writer < counts.size(); ++writer) {
    gathered.push_back(all.substr(places[writer], counts[writer]));
  }
  return gathered;
}

void WriterGroup::gather_everywhere(const void* item, std::size_t bytes, void* items) const {
  const int count = static_cast<int>(bytes);
  MPI_Allgather(item, count, MPI_BYTE, items, count, MPI_BYTE, comm_);
}

// Synchronous, so that a thousand catalogs do not pile up at writer 0 as unexpected messages.
void WriterGroup::send(int writer, std::string_view bytes) const {
  MPI_Ssend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, writer, 0, comm_);
}

std::string WriterGroup::receive(int writer) const {
  MPI_Status status;
  MPI_Probe(writer, 0, comm_, &status);
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  std::string bytes(count, '\0');
  MPI_Recv(bytes.data(), count, MPI_BYTE, writer, 0, comm_, MPI_STATUS_IGNORE);
  return bytes;
}

MPI_Comm WriterGroup::subset(bool member) const {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(comm_, member ? 0 : MPI_UNDEFINED, me_, &comm);
  return comm;
}

// MPI_T tells only what was asked for. The library exports the selected component itself, and
// every component has begun with these fields since Open MPI 2.
std::string transport() {
  struct Component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
  };
  const auto* selected =
      static_cast<const Component*>(dlsym(RTLD_DEFAULT, "mca_pml_base_selected_component"));
  if (selected == nullptr || std::strcmp(selected->framework, "pml") != 0) return "unknown";
  return {selected->name, strnlen(selected->name, sizeof selected->name)};
}

}  // namespace rankscope::merge
