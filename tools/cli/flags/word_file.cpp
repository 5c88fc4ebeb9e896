#include "cli/flags/word_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <system_error>

#include "cairnn/core/error.h"

namespace cairnn::cli {

// The file has no name, so even a kill leaves nothing behind.
WordFile::WordFile(std::span<const char* const> words)
    : file_(std::tmpfile(), [](std::FILE* open) { return std::fclose(open); }) {
  for (const char* word : words) {
    if (file_) std::fwrite(word, std::strlen(word) + 1, 1, file_.get());
  }
  if (!file_ || std::fflush(file_.get()) != 0 || std::ferror(file_.get()) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot write the replicas' command line to a temporary file");
  }
  path_ = fmt::format("/proc/{}/fd/{}", getpid(), fileno(file_.get()));
}

std::vector<std::string> WordFile::read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(fmt::format("cannot read the command line in {}", path));
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

}  // namespace cairnn::cli
