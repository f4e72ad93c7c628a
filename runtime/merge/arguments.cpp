#include <CLI/CLI.hpp>

#include "runtime/merge/merge.hpp"

namespace rankscope::merge {

Request parse_request(int count, char** words) {
  Request request;
  std::string part;
  std::pair<int, int> piece{0, 1};
  CLI::App app;
  app.set_help_flag();
  app.add_option("--output", request.output);
  app.add_option("--shown-as", request.shown_as);
  app.add_option("--memory", request.memory);
  app.add_option("--expect-writers", request.expected_writers);
  app.add_option("--agent-fd", request.agent_fd);
  app.add_flag("--temporary-parts", request.parts_are_temporary);
  app.add_option("--part", part);
  app.add_option("--partition", piece)->delimiter('/');
  app.add_option("parts", request.places);
  app.parse(count, words);
  if (part.empty() == request.places.empty() || piece.first < 0 || piece.first >= piece.second) {
    throw std::invalid_argument("a writer takes --part DIR [--partition I/N], or folders of parts");
  }
  if (!part.empty()) request.partition = equal_partition(part, piece.first, piece.second);
  return request;
}

}  // namespace rankscope::merge
