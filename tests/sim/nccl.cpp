// A stand-in for NCCL's non-blocking communicators, between threads or processes of one host.
// A call reaches its stream only when ncclCommGetAsyncError says so, and then holds that stream
// until the peers make the matching call. A dead peer is silent, as it is on one host with NCCL.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <random>

#include "sim/machine.h"
#include "sim/mailboxes.h"

namespace cairnn::sim {

struct Exchange {
  Intent intent;
  const void* send = nullptr;
  void* receive = nullptr;
  std::vector<int> peers;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};

/// The part of a communicator that its queued work keeps alive. The machine's lock guards it.
struct Rank {
  Rank(const ncclUniqueId& id, int rank_count, int own)
      : mailboxes(id.internal, rank_count, own, current_device()), size(rank_count), index(own) {}

  bool run(Exchange& exchange) {
    if (aborted) return true;
    if (exchange.transfers.empty()) start(exchange);
    bool complete = true;
    for (Transfer& transfer : exchange.transfers) complete &= mailboxes.advance(transfer);
    if (complete && exchange.receive != nullptr) finish(exchange);
    return complete;
  }

  void start(Exchange& exchange) const {
    for (const int peer : exchange.peers) {
      exchange.transfers.push_back({peer, exchange.intent});
      if (exchange.send == nullptr) continue;
      const auto* first = static_cast<const std::byte*>(exchange.send);
      exchange.transfers.back().out.assign(first, first + exchange.intent.bytes);
    }
  }

  void finish(const Exchange& exchange) const {
    std::vector<const void*> parts(size);
    parts[index] = exchange.send;
    for (const Transfer& transfer : exchange.transfers) {
      if (!transfer.in.empty()) parts[transfer.peer] = transfer.in.data();
    }
    std::erase(parts, nullptr);
    if (exchange.intent.kind != Intent::Kind::all_reduce) {
      if (!parts.empty()) std::memmove(exchange.receive, parts[0], exchange.intent.bytes);
      return;
    }
    for (std::size_t i = 0; i < exchange.intent.bytes / sizeof(float); ++i) {
      float sum = 0;
      for (const void* part : parts) sum += static_cast<const float*>(part)[i];
      static_cast<float*>(exchange.receive)[i] = sum;
    }
  }

  Mailboxes mailboxes;
  int size;
  int index;
  bool joined = false;
  bool aborted = false;
  std::vector<Exchange> in_progress;
  std::deque<Point> queued;  ///< the end of each exchange that is on a stream
};

// A real GPU gets to a queued exchange by itself. Here a lazy one does when a peer is waiting.
void answer_peers(const std::stop_token& stop, Rank& rank) {
  for (; !stop.stop_requested(); pause_briefly()) {
    const LockedMachine machine;
    while (!rank.queued.empty() && rank.queued.front().reached()) rank.queued.pop_front();
    if (!rank.queued.empty() && rank.mailboxes.has_mail()) machine->advance(rank.queued.front());
  }
}

thread_local bool in_group = false;

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  require(type == ncclFloat32 || type == ncclUint8, "this NCCL type is not simulated");
  return type == ncclFloat32 ? count * sizeof(float) : count;
}

ncclResult_t begin_exchange(Rank& rank, Exchange exchange) {
  const LockedMachine machine;
  require(rank.joined && (in_group || rank.in_progress.empty()),
          "an NCCL call was made while the last was in progress");
  require(!machine->queue(exchange.stream).capture, "a captured collective is not simulated");
  for (const void* buffer : {exchange.send, static_cast<const void*>(exchange.receive)}) {
    if (buffer != nullptr) machine->memory().require_range(buffer, exchange.intent.bytes, "NCCL");
  }
  const Intent::Kind kind = exchange.intent.kind;
  if (kind == Intent::Kind::all_reduce || kind == Intent::Kind::broadcast) {
    for (int peer = 0; peer < rank.size; ++peer) {
      if (peer != rank.index) exchange.peers.push_back(peer);
    }
  }
  for (const int peer : exchange.peers) {
    if (peer < 0 || peer >= rank.size || peer == rank.index) return ncclInvalidArgument;
  }
  rank.in_progress.push_back(std::move(exchange));
  return in_group ? ncclSuccess : ncclInProgress;
}

}  // namespace cairnn::sim

using cairnn::sim::Intent;

struct ncclComm {
  std::shared_ptr<cairnn::sim::Rank> rank;
  std::jthread progress;
};

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "simulated NCCL error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::snprintf(uniqueId->internal, sizeof(uniqueId->internal), "/cairnn-sim-%d-%u", getpid(),
                std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  cairnn::sim::require(config->blocking == 0, "a blocking communicator can outlast any deadline");
  auto state = std::make_shared<cairnn::sim::Rank>(commId, nranks, rank);
  *comm = new ncclComm{state, std::jthread(cairnn::sim::answer_peers, std::ref(*state))};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  const auto& rank = comm->rank;
  if (!rank->joined) {
    rank->joined = rank->mailboxes.all_joined();
    if (!rank->joined) cairnn::sim::pause_briefly();
  }
  *asyncError = rank->joined ? ncclSuccess : ncclInProgress;
  const cairnn::sim::LockedMachine machine;
  for (const auto& exchange : std::exchange(rank->in_progress, {})) {
    machine->submit(exchange.stream,
                    {"nccl", [rank, own = exchange]() mutable { return rank->run(own); }});
    rank->queued.push_back(machine->end_of(exchange.stream));
  }
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  cairnn::sim::require(datatype == ncclFloat32 && op == ncclSum, "only fp32 sums are simulated");
  const Intent intent{Intent::Kind::all_reduce, 0, cairnn::sim::bytes_of(count, datatype)};
  return begin_exchange(*comm->rank, {intent, sendbuff, recvbuff, {}, stream});
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const Intent intent{Intent::Kind::broadcast, root, cairnn::sim::bytes_of(count, datatype)};
  const void* source = comm->rank->index == root ? sendbuff : nullptr;
  return begin_exchange(*comm->rank, {intent, source, recvbuff, {}, stream});
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Intent intent{Intent::Kind::send, 0, cairnn::sim::bytes_of(count, datatype)};
  return begin_exchange(*comm->rank, {intent, sendbuff, nullptr, {peer}, stream});
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Intent intent{Intent::Kind::receive, 0, cairnn::sim::bytes_of(count, datatype)};
  return begin_exchange(*comm->rank, {intent, nullptr, recvbuff, {peer}, stream});
}

ncclResult_t ncclGroupStart() {
  return std::exchange(cairnn::sim::in_group, true) ? ncclInvalidUsage : ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return std::exchange(cairnn::sim::in_group, false) ? ncclInProgress : ncclInvalidUsage;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const cairnn::sim::LockedMachine machine;
  const auto& queued = comm->rank->queued;
  cairnn::sim::require(queued.empty() || queued.back().reached(),
                       "a communicator was finalized with work still queued");
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const bool stuck = cairnn::sim::settings().fault == cairnn::sim::Fault::stuck_abort;
  {
    const cairnn::sim::LockedMachine machine;
    comm->rank->aborted = true;
    comm->rank->queued.clear();
  }
  ncclCommDestroy(comm);
  if (!stuck) return ncclSuccess;
  for (;;) pause();
}
