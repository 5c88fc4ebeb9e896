#include "train/signals.h"

#include <unistd.h>

#include <atomic>
#include <vector>

namespace cairnn {
namespace {

std::atomic<int> requested_stop{0};
std::atomic<bool> requested_save{false};
std::atomic<bool> interrupted_once{false};
std::atomic<bool> exits_on_stop{false};
int open_scopes = 0;
/// The outermost scope decides, since libraries that are loaded later set handlers of their own.
std::vector<int> taken_signals;

void note_signal(int signal) {
  if (signal == SIGPIPE) return;
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    requested_save = true;
    return;
  }
  if (exits_on_stop || (signal == SIGINT && interrupted_once.exchange(true))) _exit(128 + signal);
  int none = 0;
  requested_stop.compare_exchange_strong(none, signal);
}

auto handler_of(int signal) {
  struct sigaction present = {};
  sigaction(signal, nullptr, &present);
  return present.sa_handler;
}

std::vector<int> signals_to_take() {
  std::vector<int> signals = {SIGINT, SIGTERM, SIGUSR1};
  for (const int signal : {SIGHUP, SIGXCPU, SIGUSR2, SIGPIPE}) {
    const auto handler = handler_of(signal);
    if (handler == SIG_DFL || (handler == SIG_IGN && signal == SIGUSR2)) signals.push_back(signal);
  }
  return signals;
}

}  // namespace

SignalScope::SignalScope() {
  if (open_scopes == 0) taken_signals = signals_to_take();
  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : taken_signals) {
    // A replica learns only after its start that its launcher ignores these.
    if ((signal == SIGHUP || signal == SIGXCPU) && handler_of(signal) == SIG_IGN) continue;
    sigaction(signal, &action, &previous_[signal]);
  }
  ++open_scopes;
}

SignalScope::~SignalScope() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
  if (--open_scopes > 0) return;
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
