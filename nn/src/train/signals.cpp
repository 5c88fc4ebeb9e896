#include "train/signals.h"

#include <unistd.h>

#include <atomic>

namespace cairnn::train {
namespace {

constexpr std::array<int, 3> kHandledSignals = {SIGINT, SIGTERM, SIGUSR1};

std::atomic<int> requested_stop{0};
std::atomic<bool> requested_save{false};
std::atomic<bool> interrupted_once{false};
std::atomic<bool> exits_on_stop{false};
int open_scopes = 0;

void note_signal(int signal) {
  if (signal == SIGUSR1) {
    requested_save = true;
    return;
  }
  if (exits_on_stop || (signal == SIGINT && interrupted_once.exchange(true))) _exit(128 + signal);
  int none = 0;
  requested_stop.compare_exchange_strong(none, signal);
}

}  // namespace

SignalScope::SignalScope() {
  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kHandledSignals.size(); ++i) {
    sigaction(kHandledSignals[i], &action, &previous_[i]);
  }
  ++open_scopes;
}

SignalScope::~SignalScope() {
  for (std::size_t i = 0; i < kHandledSignals.size(); ++i) {
    sigaction(kHandledSignals[i], &previous_[i], nullptr);
  }
  if (--open_scopes > 0) return;
  requested_stop = 0;
  requested_save = false;
  interrupted_once = false;
}

int SignalScope::stop_signal() { return requested_stop; }

bool SignalScope::take_save_request() { return requested_save.exchange(false); }

ExitOnStopSignal::ExitOnStopSignal() {
  exits_on_stop = true;
  if (requested_stop != 0) _exit(128 + requested_stop);
}

ExitOnStopSignal::~ExitOnStopSignal() { exits_on_stop = false; }

}  // namespace cairnn::train
