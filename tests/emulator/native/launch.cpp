// The life of a launch: its clusters one after another, and the checks as each thread and block exits.
#include "machine.h"

namespace emulator {

Launch launch;
Cluster cluster;
u64 steps;

namespace {

constexpr int POISON = 0xFF;  // a NaN in every floating-point type

void set_up(Block& block, u32 cluster_index, u32 rank) {
  block.index = cluster_index * launch.cluster_size + rank, block.rank = rank;
  block.may_touch_global = !launch.dependent;
  block.threads.resize(launch.threads);
  block.warps.resize((launch.threads + WARP - 1) / WARP);
  block.warpgroups.resize((launch.threads + WARPGROUP - 1) / WARPGROUP);
  for (Warpgroup& group : block.warpgroups) group.registers = launch.registers;
  for (u32 i = 0; i < launch.threads; ++i) {
    block.threads[i].block = &block, block.threads[i].index = i;
    ++block.warps[i / WARP].live, ++block.warpgroups[i / WARPGROUP].meeting.live;
    ++block.meeting.live, ++cluster.meeting.live;
  }
  const u32 units = (launch.shared_bytes + UNIT - 1) / UNIT;
  block.shared.resize(units), block.shadow.resize(units);
  std::fill_n(block.data(0), units * UNIT, POISON);
}

void rank_threads(std::vector<Thread*>& ranked) {
  const u32 block_warps = cluster.blocks[0].warps.size();
  ranked.clear();
  for (u32 place = 0; place < block_warps * launch.cluster_size; ++place)
    for (u32 lane = 0; lane < WARP; ++lane) {
      const u32 warp = launch.warp_order[place];
      const u32 index = warp % block_warps * WARP + (launch.lanes_backwards ? WARP - 1 - lane : lane);
      if (index >= launch.threads) continue;
      Thread& thread = cluster.blocks[warp / block_warps].threads[index];
      thread.rank = ranked.size();
      ranked.push_back(&thread);
    }
}

void thread_life() {
  launch.kernel(launch.params);
  Block& block = *self->block;
  if (!self->stores.empty()) fault("it exits with a TMA store that has not been waited for");
  if (!self->copies.empty()) fault("it exits with a cp.async that has not been waited for");
  if (self->mmas != own_warpgroup().finished_mmas) fault("it exits with a wgmma that has not been waited for");
  self->exited = true;
  for (Meeting* meeting : {&own_warp(), &own_warpgroup().meeting, &block.meeting, &cluster.meeting}) leave(*meeting);
  if (block.meeting.live) return;
  for (const auto& [offset, barrier] : block.mbarriers)
    if (!barrier.incoming.empty())
      fault("the block exits with a copy to it that has not been waited for, on the mbarrier at offset %u", offset);
}

void run_clusters() {
  static std::vector<Thread*> ranked;  // static, since a fault runs no destructors
  position.blocks = launch.clusters * launch.cluster_size;
  for (u32 turn = 0; turn < launch.clusters; ++turn) {
    cluster = {};
    cluster.blocks.resize(launch.cluster_size);
    for (u32 rank = 0; rank < launch.cluster_size; ++rank)
      set_up(cluster.blocks[rank], launch.clusters_backwards ? launch.clusters - 1 - turn : turn, rank);
    rank_threads(ranked);
    run_threads(ranked, thread_life);
    if (cluster.meeting.live) report_deadlock();
  }
}

}  // namespace

// Returns a fault's message, or null. Only one call may be under way at a time.
TW_EXPORT const char* tw_emulate(const Launch* request, u64* steps_taken) {
  launch = *request, steps = 0;
  const char* message = catch_faults(run_clusters);
  *steps_taken = steps;
  return message;
}

}  // namespace emulator
