#include "threads/seats.h"

#include <sched.h>

#include <algorithm>

namespace cairnn::cpu {

int Seats::note(int k) {
  const int here = sched_getcpu();
  // Writing only changes lets every core keep the seats in its cache.
  if (seats_[k].processor != here) seats_[k].processor = here;
  return here;
}

void Seats::spread(int k) {
  const int here = note(k);
  const auto is_here = [here](const Seat& seat) { return seat.processor == here; };
  if (std::none_of(seats_.begin(), seats_.begin() + k, is_here)) return;

  // On a crowded machine the scheduler may have its reasons, so it is not contradicted often.
  const auto now = std::chrono::steady_clock::now();
  if (now < seats_[k].next_move) return;
  seats_[k].next_move = now + std::chrono::milliseconds(5);

  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t vacant = allowed;
  for (const Seat& seat : seats_) {
    if (const int taken = seat.processor; taken >= 0) CPU_CLR(taken, &vacant);
  }
  if (CPU_COUNT(&vacant) == 0 || sched_setaffinity(0, sizeof(vacant), &vacant) != 0) return;
  sched_setaffinity(0, sizeof(allowed), &allowed);
  note(k);
}

}  // namespace cairnn::cpu
