#pragma once

#include <string_view>

namespace rankscope::merge {

// What the merge says: to an agent as tagged lines on standard output, or to a person.
class Console {
 public:
  enum class Audience { kNobody, kAgent, kPerson };

  explicit Console(Audience audience);

  // The stage now running is this stretch of the whole, in percent.
  void begin_stage(double from, double to);
  void progress(double fraction_of_stage);
  void line(std::string_view text);
  // One line on standard error, whoever the audience is.
  void error(std::string_view text);

 private:
  void clear();

  Audience audience_;
  double from_ = 0, to_ = 0;
  double spoke_at_;
  bool on_screen_ = false;
};

}  // namespace rankscope::merge
