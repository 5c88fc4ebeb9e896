#include "cli/output.h"

#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>
#include <system_error>

#include "cairnn/text/printable.h"

namespace cairnn::cli {

void print(std::string_view text) {
  if (!text.empty()) std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to stdout");
  }
}

void print_line(std::string_view text) { print(std::string(text) + '\n'); }

void print_json(const nlohmann::ordered_json& value, bool one_line) {
  using Handler = nlohmann::ordered_json::error_handler_t;
  print_line(text::printable_json(value.dump(one_line ? -1 : 2, ' ', false, Handler::replace)));
}

nlohmann::ordered_json score_json(const lm::Score& score, const lm::TrainedModel& model) {
  return {{"loss", score.loss},
          {"ppl", score.perplexity()},
          {"bpc", score.bits_per_character()},
          {"predictions", score.predictions},
          {"characters", score.characters},
          {"model", model.checkpoint().string()}};
}

void note(std::string_view text) {
  const std::string line = text::printable(text) + '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void warn(std::string_view text) { note("warning: " + std::string(text)); }

}  // namespace cairnn::cli
