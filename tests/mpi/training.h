#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "mpi/mpirun.h"

namespace cairnn::testing {

/// Runs `cairnn train` on a tiny model, in a folder of its own.
class ReplicaTraining : public ::testing::Test {
 protected:
  ReplicaTraining() { write_corpus(1400); }

  void write_corpus(std::size_t characters, const std::string& name = "corpus.txt",
                    unsigned seed = 1);

  /// The command for one process, with `flags` in place of the usual ones of the same names.
  /// `device` "cuda" means the simulated GPU.
  Words command(const std::string& run, const Words& flags) const;
  /// Trains up to `step`, and expects success.
  Outcome train(const std::string& name, int replicas, std::int64_t step,
                const Words& flags = {}) const;
  Outcome run(const Words& argv) const { return run_process(argv, options()); }
  ProcessOptions options() const { return under_mpi(folder.path()); }

  void copy_run(const std::string& from, const std::string& to) const;
  std::filesystem::path checkpoint_path(const std::string& run, std::int64_t step) const;
  ckpt::Reader checkpoint(const std::string& run, std::int64_t step) const;

  TempDir folder;
  std::string device = "cpu";
};

/// The largest relative distance between two checkpoints' weight tensors.
double weight_distance(const ckpt::Reader& one, const ckpt::Reader& other);

/// The keys of the tensors whose bits differ.
std::vector<std::string> differing_tensors(const ckpt::Reader& one, const ckpt::Reader& other);

}  // namespace cairnn::testing
