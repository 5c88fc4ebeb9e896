#include "train/signals.h"

#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>

#include "cairnn/core/launcher_notes.h"

namespace cairnn {
namespace {

std::atomic<int> requested_stop{0};
std::atomic<bool> requested_save{false};
std::atomic<bool> interrupted_once{false};
std::atomic<bool> exits_on_stop{false};
std::mutex scopes_mutex;  // for the next two
int open_scopes = 0;
/// The first scope decides, since libraries that are loaded later set handlers of their own.
std::map<int, struct sigaction> taken_from;

void note_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (signal == SIGPIPE) return;
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    requested_save = true;
    return;
  }
  tell_launcher_of_stop(signal, info->si_pid);
  if (exits_on_stop || (signal == SIGINT && interrupted_once.exchange(true))) _exit(128 + signal);
  int none = 0;
  requested_stop.compare_exchange_strong(none, signal);
}

struct sigaction action_of(int signal) {
  struct sigaction present = {};
  sigaction(signal, nullptr, &present);
  return present;
}

void choose_signals() {
  taken_from.clear();
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) taken_from[signal] = action_of(signal);
  for (const int signal : {SIGHUP, SIGXCPU, SIGUSR2, SIGPIPE}) {
    const struct sigaction old = action_of(signal);
    if (old.sa_handler == SIG_DFL || (old.sa_handler == SIG_IGN && signal == SIGUSR2))
      taken_from[signal] = old;
  }
}

}  // namespace

SignalScope::SignalScope() {
  const std::lock_guard lock(scopes_mutex);
  if (open_scopes++ == 0) choose_signals();
  struct sigaction action = {};
  action.sa_sigaction = note_signal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  for (const auto& [signal, old] : taken_from) {
    // A replica learns only after its start that its launcher ignores these.
    if ((signal == SIGHUP || signal == SIGXCPU) && action_of(signal).sa_handler == SIG_IGN)
      continue;
    sigaction(signal, &action, nullptr);
  }
}

SignalScope::~SignalScope() {
  const std::lock_guard lock(scopes_mutex);
  if (--open_scopes > 0) return;
  for (const auto& [signal, old] : taken_from) sigaction(signal, &old, nullptr);
  requested_stop = 0;
  requested_save = false;
  interrupted_once = false;
}

int SignalScope::stop_signal() { return requested_stop; }

bool train::take_save_signal() { return requested_save.exchange(false); }

train::ExitOnStopSignal::ExitOnStopSignal() {
  exits_on_stop = true;
  if (requested_stop != 0) _exit(128 + requested_stop);
}

train::ExitOnStopSignal::~ExitOnStopSignal() { exits_on_stop = false; }

}  // namespace cairnn
