#include "support/process_tree.h"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

namespace cairnn::testing {
namespace {

struct ProcessStatus {
  std::string id_and_name;
  char state = 'X';
  pid_t parent = 0;
};

std::filesystem::path folder_of(pid_t process) { return "/proc/" + std::to_string(process); }

std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

ProcessStatus status_in(const std::filesystem::path& folder) {
  const std::string stat = first_line_of(folder / "stat");
  ProcessStatus status;
  if (const auto name_end = stat.rfind(')'); name_end != std::string::npos) {
    status.id_and_name = stat.substr(0, name_end + 1);
    std::istringstream(stat.substr(name_end + 1)) >> status.state >> status.parent;
  }
  return status;
}

}  // namespace

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t process = 0;
    std::istringstream(entry.path().filename()) >> process;
    if (process != 0) children[parent_of(process)].push_back(process);
  }
  std::vector<pid_t> found = children[ancestor];
  for (std::size_t i = 0; i < found.size(); ++i) {
    const std::vector<pid_t>& more = children[found[i]];
    found.insert(found.end(), more.begin(), more.end());
  }
  return found;
}

pid_t parent_of(pid_t process) { return status_in(folder_of(process)).parent; }

pid_t child_of(pid_t process) {
  const std::vector<pid_t> found = descendants_of(process);
  return found.empty() ? 0 : found.front();
}

void wait_for_end(pid_t process) {
  while (std::string_view("XZ").find(status_in(folder_of(process)).state) == std::string::npos) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

std::string describe_tree(pid_t root) {
  std::vector<pid_t> processes = descendants_of(root);
  processes.insert(processes.begin(), root);
  std::ostringstream lines;
  for (const pid_t process : processes) {
    lines << "process " << process << ", child of " << parent_of(process) << '\n';
    std::error_code gone;
    for (const auto& task :
         std::filesystem::directory_iterator(folder_of(process) / "task", gone)) {
      const ProcessStatus status = status_in(task.path());
      lines << "  " << status.id_and_name << ' ' << status.state << ' '
            << first_line_of(task.path() / "wchan") << '\n';
    }
  }
  return lines.str();
}

}  // namespace cairnn::testing
