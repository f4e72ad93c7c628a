#include <map>

#include "runtime/sampling/call_paths/samplers.hpp"
#include "runtime/sampling/observers.hpp"

namespace rankscope::sampling {
namespace {

class CallPathObserver final : public drain::Observer {
 public:
  CallPathObserver(drain::Recording& recording, std::uint32_t sources, int rate)
      : sampling_(recording) {
    const bool samples_cpu = (sources & wire::kCpu) != 0;
    if (samples_cpu) samplers_.push_back(make_cpu_sampler(sampling_));
    if ((sources & wire::kStacks) != 0)
      samplers_.push_back(make_thread_sampler(sampling_, rate, samples_cpu));
    recording.set_locator([this](const drain::Process& process, std::uint64_t return_address) {
      return locate(process, return_address);
    });
  }
  CallPathObserver(const CallPathObserver&) = delete;
  CallPathObserver& operator=(const CallPathObserver&) = delete;
  ~CallPathObserver() override { sampling_.recording.set_locator({}); }

  void process_started(drain::Process& process, bool leads) override {
    constexpr std::int64_t kLatestSampleNs = 2 * kSecondNs;
    if (!samplers_.empty()) process.keep_phase_history(kLatestSampleNs);
    Image& image = *(images_[&process] = sampling_.image_of(process.row().pid));
    // A short program may be gone by the time that its calls are read.
    if (leads) image.update();
    for (const auto& sampler : samplers_) sampler->process_started(process, leads);
  }

  void process_ended(drain::Process& process, std::int64_t end_ns) override {
    for (const auto& sampler : samplers_) sampler->process_ended(process, end_ns);
    images_.erase(&process);
    sampling_.modules.hurry();
  }

  std::int64_t poll(std::int64_t now_ns) override {
    std::int64_t next_ns = std::numeric_limits<std::int64_t>::max();
    for (const auto& sampler : samplers_) next_ns = std::min(next_ns, sampler->poll(now_ns));
    return next_ns;
  }

  void pass_ended(std::int64_t now_ns) override {
    sampling_.writer.write_until(now_ns);
    sampling_.modules.poll(now_ns);
  }

  void finish(std::int64_t now_ns) override {
    for (const auto& sampler : samplers_) sampler->finish(now_ns);
    sampling_.writer.finish();
    sampling_.modules.finish();
  }

  bool find_names(bool begins) override { return sampling_.modules.find_all_names(begins); }
  void pretend_end() override { sampling_.writer.finish(); }

 private:
  int locate(const drain::Process& process, std::uint64_t return_address) {
    constexpr int kOneIn = 4;  // A miss is remembered, so it is worth much to avoid one.
    const auto known = images_.find(&process);
    if (known == images_.end()) return kNone;
    Image& image = *known->second;
    image.update();
    if (image.space().find(return_address).first == nullptr) image.remap(kOneIn);
    return sampling_.unwinder.site(image.space(), image.pid(), return_address);
  }

  Sampling sampling_;
  std::vector<std::unique_ptr<drain::Observer>> samplers_;
  std::map<const drain::Process*, std::shared_ptr<Image>> images_;
};

}  // namespace

std::shared_ptr<Image> Sampling::image_of(int pid) {
  constexpr std::size_t kPidsBetweenSweeps = 1024;
  if (images.size() % kPidsBetweenSweeps == 0)
    std::erase_if(images, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Image> image = images[pid].lock();
  if (!image) images[pid] = image = std::make_shared<Image>(pid, modules);
  return image;
}

std::unique_ptr<drain::Observer> make_call_path_observer(drain::Recording& recording,
                                                         std::uint32_t sources, int rate) {
  return std::make_unique<CallPathObserver>(recording, sources, rate);
}

}  // namespace rankscope::sampling
